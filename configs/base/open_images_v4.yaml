# Open Images V4 in PySGG's layout, with PySGG's X-101-FPN detector. It has no test split.
DATASETS:
  TRAIN: [openimage_v4_train]
  VAL: [openimage_v4_val]
  TEST: [openimage_v4_val]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/oiv4_det.pth
  ROI_RELATION_HEAD:
    REFINE_LABELS: False  # PySGG's protocol, which both papers follow, reports the detector's labels.

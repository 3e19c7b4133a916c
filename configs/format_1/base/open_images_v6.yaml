# Open Images V6 in PySGG's layout, with PySGG's X-101-FPN detector.
DATASETS:
  TRAIN: [openimage_v6_train]
  VAL: [openimage_v6_val]
  TEST: [openimage_v6_test]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/oiv6_det.pth

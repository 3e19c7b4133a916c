# GQA200 with SHA-GCL's splits, from `sgg-plugins convert gqa200`, and an X-101-FPN detector for its 200 classes.
DATASETS:
  TRAIN: [gqa200_train]
  VAL: [gqa200_val]
  TEST: [gqa200_test]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/gqa200_det.pth

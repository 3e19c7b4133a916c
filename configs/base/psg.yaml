# PSG's boxes with SGG-Benchmark's splits, from `sgg-plugins convert psg`, and an X-101-FPN detector for its 133 classes.
DATASETS:
  TRAIN: [psg_train]
  VAL: [psg_val]
  TEST: [psg_test]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/psg_det.pth
TEST:
  RELATION:
    REQUIRE_OVERLAP: True  # In SGDet, SGG-Benchmark's Motif, Transformer and VCTree score only pairs that overlap.

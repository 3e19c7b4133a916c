# Generated scenes of coloured shapes. They are written to datasets/demo on first use.
_BASE_: small.yaml
DATASETS:
  TRAIN: [demo_train]
  VAL: [demo_val]
  TEST: [demo_test]
INPUT: {MIN_SIZE_TRAIN: [192], MAX_SIZE_TRAIN: 192, MIN_SIZE_TEST: 192, MAX_SIZE_TEST: 192}
MODEL:
  BACKBONE: {CONV_BODY: pixels, STRIDE: 4}
SOLVER:
  IMS_PER_BATCH: 8
  EPOCHS: 15
  VAL_PERIOD: 250

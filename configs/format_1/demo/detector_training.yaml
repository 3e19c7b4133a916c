# Trains demo/detector.yaml with the host's own tools/detector_pretrain_net.py (see docs/host.md).
_BASE_: [../base/demo.yaml, detector.yaml, ../modes/sgdet.yaml]
OUTPUT_DIR: output/demo/detector
MODEL:
  RELATION_ON: False
  ROI_BOX_HEAD: {NUM_CLASSES: 6}  # with background; the host's own loop does not count them
DATALOADER: {NUM_WORKERS: 0}
SOLVER:
  OPTIMIZER: SGD
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.0001
  MAX_ITER: 1000
  STEPS: [800]
  SCHEDULE: {TYPE: WarmupMultiStepLR}
  TO_VAL: False

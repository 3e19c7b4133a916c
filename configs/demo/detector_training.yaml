# Trains demo/detector.yaml with the host's own tools/detector_pretrain_net.py (see docs/host.md).
_BASE_: [../base/demo.yaml, detector.yaml]
OUTPUT_DIR: output/demo/detector
MODEL:
  RELATION_ON: False
DATALOADER: {NUM_WORKERS: 0}
SOLVER:
  OPTIMIZER: SGD
  IMS_PER_BATCH: 4
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.0001
  MAX_ITER: 1500
  STEPS: [1200]
  SCHEDULE: {TYPE: WarmupMultiStepLR}
  TO_VAL: False

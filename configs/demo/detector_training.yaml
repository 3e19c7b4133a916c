# How the host's own loop trains demo/detector.yaml: sgg-plugins train-detector --config-file demo/detector_training.yaml
_BASE_: [../base/demo.yaml, detector.yaml, ../modes/sgdet.yaml]
OUTPUT_DIR: output/demo/detector
MODEL:
  RELATION_ON: False
  WEIGHT: ""  # No ImageNet weights fit so narrow a network.
  ROI_BOX_HEAD: {NUM_CLASSES: 6}  # with background, for one's own loop; train-detector counts them
DATALOADER: {NUM_WORKERS: 0}
SOLVER:
  OPTIMIZER: SGD
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.0001
  MAX_ITER: 1000
  WARMUP_ITERS: 100
  STEPS: [800]
  SCHEDULE: {TYPE: WarmupMultiStepLR}
  CHECKPOINT_PERIOD: 250
  PRE_VAL: False
  TO_VAL: False

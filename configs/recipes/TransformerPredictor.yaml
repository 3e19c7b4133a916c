# The settings that the host's README gives for its Transformer.
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.001
  MAX_ITER: 16000
  STEPS: [10000, 16000]
  SCHEDULE: {TYPE: WarmupMultiStepLR}

# The schedule of the training script in VL-Group/PENET, a fork of the host.
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.001
  MAX_ITER: 60000
  STEPS: [28000, 48000]
  VAL_PERIOD: 30000
  PRE_VAL: False
  SCHEDULE: {TYPE: WarmupMultiStepLR}

# The paper's optimiser, batch and rate. It gives no schedule; this one is from the authors' scripts.
SOLVER:
  OPTIMIZER: SGD
  IMS_PER_BATCH: 6
  BASE_LR: 0.001  # times the batch, as in the host: 0.006
  WARMUP_ITERS: 500
  MAX_ITER: 40000
  PRE_VAL: False
  SCHEDULE: {TYPE: WarmupReduceLROnPlateau, FACTOR: 0.1, MAX_DECAY_STEP: 3}

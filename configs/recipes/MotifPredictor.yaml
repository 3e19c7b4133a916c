# The training command in the host's README.
SOLVER:
  IMS_PER_BATCH: 12
  MAX_ITER: 50000

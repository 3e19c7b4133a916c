# The host's README: with more, IMP does not converge in SGCls.
SOLVER:
  BASE_LR: 0.001

_BASE_: MotifPredictor.yaml
SOLVER:
  DETECTOR_LR_FACTOR: 0.1  # as the host's training tool does for IMP

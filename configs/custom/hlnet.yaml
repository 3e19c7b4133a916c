_BASE_: ../base/custom.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor

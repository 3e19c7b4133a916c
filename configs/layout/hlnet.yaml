_BASE_: ../base/layout.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor

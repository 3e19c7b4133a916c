_BASE_: ../base/demo.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor

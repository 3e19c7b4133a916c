# The same features and classifiers with no message passing: each pair is judged alone.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      ART: {ENABLED: False, NUM_LAYERS: 0}
      RFP: {ENABLED: False}
      HMP: {ENABLED: False}

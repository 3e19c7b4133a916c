# HL-Net, Table 5, row 1: plain attention.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      ART: {ENABLED: False}
      RFP: {ENABLED: False}
      HMP: {ENABLED: False}

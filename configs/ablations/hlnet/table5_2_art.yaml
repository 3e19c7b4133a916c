# HL-Net, Table 5, row 2: ART.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      ART: {ENABLED: True}
      RFP: {ENABLED: False}
      HMP: {ENABLED: False}

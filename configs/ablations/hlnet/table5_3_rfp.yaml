# HL-Net, Table 5, row 3: RFP.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      ART: {ENABLED: False}
      RFP: {ENABLED: True}
      HMP: {ENABLED: False}

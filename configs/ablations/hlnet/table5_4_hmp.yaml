# HL-Net, Table 5, row 4: HMP.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      ART: {ENABLED: False}
      RFP: {ENABLED: False}
      HMP: {ENABLED: True}

# HL-Net, Table 5, row 6: RFP + HMP.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      ART: {ENABLED: False}
      RFP: {ENABLED: True}
      HMP: {ENABLED: True}

# HL-Net, Table 5, row 5: ART + RFP.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      ART: {ENABLED: True}
      RFP: {ENABLED: True}
      HMP: {ENABLED: False}

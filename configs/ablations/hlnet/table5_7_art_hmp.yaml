# HL-Net, Table 5, row 7: ART + HMP.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      ART: {ENABLED: True}
      RFP: {ENABLED: False}
      HMP: {ENABLED: True}

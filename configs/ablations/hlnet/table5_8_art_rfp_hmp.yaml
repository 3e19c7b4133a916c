# HL-Net, Table 5, row 8: ART + RFP + HMP.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      ART: {ENABLED: True}
      RFP: {ENABLED: True}
      HMP: {ENABLED: True}

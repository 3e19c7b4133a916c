# HL-Net, Table 6(c): K = 5.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET: {RFP: {NUM_STEPS: 5}}

# HL-Net, Table 6(b): U = 2.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET: {ART: {NUM_LAYERS: 2}}

# HL-Net, Table 6(b): U = 5.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET: {ART: {NUM_LAYERS: 5}}

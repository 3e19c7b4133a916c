# HL-Net, Table 6(a): τ = 0.5.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET: {ART: {TAU: 0.5}}

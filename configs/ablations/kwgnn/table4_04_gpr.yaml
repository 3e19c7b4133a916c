# KWGNN, Table 4, row 4: a learnable signed polynomial.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: KWGNNPredictor
    KWGNN: {FILTER: gpr}

# KWGNN, Table 4, row 2: low-pass filters.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: KWGNNPredictor
    KWGNN: {FILTER: gnn}

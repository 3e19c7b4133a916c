# KWGNN, Table 4, row 3: attention over incident nodes.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: KWGNNPredictor
    KWGNN: {FILTER: gat}

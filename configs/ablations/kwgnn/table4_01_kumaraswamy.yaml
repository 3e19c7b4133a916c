# KWGNN, Table 4, row 1: the whole model.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: KWGNNPredictor
    KWGNN: {FILTER: kumaraswamy}

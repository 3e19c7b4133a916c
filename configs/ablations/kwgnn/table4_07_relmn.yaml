# KWGNN, Table 4, row 7: RelMN's pair classifier.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: KWGNNPredictor
    KWGNN: {GRAPH: relmn}

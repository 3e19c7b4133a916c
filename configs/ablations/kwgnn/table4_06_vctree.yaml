# KWGNN, Table 4, row 6: VCTree's pair score.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: KWGNNPredictor
    KWGNN: {GRAPH: vctree}

# KWGNN, Table 4, row 5: Graph R-CNN's graph.
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: KWGNNPredictor
    KWGNN: {GRAPH: graph_rcnn}

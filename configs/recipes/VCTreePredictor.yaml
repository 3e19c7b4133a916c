_BASE_: MotifPredictor.yaml
MODEL:
  ROI_RELATION_HEAD:
    CONTEXT_HIDDEN_DIM: 1024  # as the host's YAML says for VCTree

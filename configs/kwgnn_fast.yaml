# KWGNN with one short cut: each union box is pooled from its own FPN level only.
_BASE_: kwgnn.yaml
MODEL:
  ROI_RELATION_HEAD:
    POOLING_ALL_LEVELS: False

# HL-Net with two short cuts: each union box is pooled from its own FPN level only, and edge signs are
# computed only where the two unshared objects overlap, which is the case that the paper motivates them by.
_BASE_: hlnet.yaml
MODEL:
  ROI_RELATION_HEAD:
    POOLING_ALL_LEVELS: False
    HLNET: {HMP: {EDGE_MIN_IOU: 0.1}}

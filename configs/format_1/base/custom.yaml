# One's own photos, through a frozen ImageNet backbone.
_BASE_: small.yaml
INPUT:
  MIN_SIZE_TRAIN: [480]
  MAX_SIZE_TRAIN: 800
  MIN_SIZE_TEST: 480
  MAX_SIZE_TEST: 800
  OBJECT_DROPOUT: 1.0
  BOX_JITTER: 0.05
MODEL:
  BACKBONE: {CONV_BODY: timm/resnet18.a1_in1k, STRIDE: 16}
  ROI_BOX_HEAD: {POOLER_RESOLUTION: 3}
  ROI_RELATION_HEAD:
    KWGNN: {FOCAL_ALPHA: 0.5}  # At the paper's 0.1, FOREGROUND_LOSS outweighs the loss that tells related pairs apart.
    EXTRAS: {DROPOUT: 0.4}
SOLVER:
  IMS_PER_BATCH: 8
  EPOCHS: 10

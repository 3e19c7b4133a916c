# One's own photos, through a frozen ImageNet backbone.
_BASE_: small.yaml
INPUT: {MIN_SIZE_TRAIN: [480], MAX_SIZE_TRAIN: 800, MIN_SIZE_TEST: 480, MAX_SIZE_TEST: 800}
MODEL:
  BACKBONE: {CONV_BODY: timm/resnet18.a1_in1k, STRIDE: 16}
  ROI_BOX_HEAD: {POOLER_RESOLUTION: 3}
SOLVER:
  IMS_PER_BATCH: 8
  EPOCHS: 15

# One's own photos, through a frozen DINOv2. Made for some hundreds of photos, on which little should be trained.
_BASE_: small.yaml
INPUT:
  MIN_SIZE_TRAIN: [336]
  MAX_SIZE_TRAIN: 560
  MIN_SIZE_TEST: 336
  MAX_SIZE_TEST: 560
  OBJECT_DROPOUT: 0.5
  BOX_JITTER: 0.05
MODEL:
  BACKBONE: {CONV_BODY: timm/vit_small_patch14_dinov2.lvd142m}
  PROBE: {ENABLED: True, APPEARANCE_DIM: 48, RELABEL: 3.5}
  ROI_BOX_HEAD: {POOLER_RESOLUTION: 3, MLP_HEAD_DIM: 64}
  ROI_RELATION_HEAD:
    TRAIN_ON_TRUE_BOXES: True
    WORD_VECTORS: visual
    MASK_CHANNELS: 2
    HLNET: {HIDDEN_DIM: 64, ART: {NUM_LAYERS: 2, FFN_DIM: 128}, RFP: {BETA: -0.15}, HMP: {EDGE_DIM: 8}}
    KWGNN: {HIDDEN_DIM: 64, SKIP: True}
    LOSS: {FOCAL_ALPHA: 1.0}  # At KWGNN's 0.1, FOREGROUND_LOSS outweighs the loss that tells related pairs apart.
    EXTRAS: {DROPOUT: 0.4, FOREGROUND_LOSS: 1.0, LATE_FREQUENCY: 0.25, OBJECT_CORRECTION: 0.3, SCORE_PROPAGATION: True}
    # The host's predictors, with BACKEND host
    CONTEXT_HIDDEN_DIM: 64
    CONTEXT_POOLING_DIM: 64
SOLVER:
  IMS_PER_BATCH: 8
  EPOCHS: 20

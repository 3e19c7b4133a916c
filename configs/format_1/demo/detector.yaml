# A Faster R-CNN small enough to train on the demo scenes on a CPU. Lay it over a demo config for SGDet;
# docs/host.md shows how the host's own tool trains it.
BACKEND: host
INPUT:
  PIXEL_STD: [255.0, 255.0, 255.0]
MODEL:
  PRETRAINED_DETECTOR_CKPT: output/demo/detector/model_final.pth
  BACKBONE: {CONV_BODY: R-50-FPN, FREEZE_CONV_BODY_AT: 0}
  RESNETS: {NUM_GROUPS: 1, WIDTH_PER_GROUP: 4, STEM_OUT_CHANNELS: 16, RES2_OUT_CHANNELS: 16, BACKBONE_OUT_CHANNELS: 16}
  RPN:
    RPN_MID_CHANNEL: 16
    ASPECT_RATIOS: [1.0]
    PRE_NMS_TOP_N_TRAIN: 300
    PRE_NMS_TOP_N_TEST: 300
    FPN_POST_NMS_TOP_N_TRAIN: 60
    FPN_POST_NMS_TOP_N_TEST: 60
  ROI_HEADS: {BATCH_SIZE_PER_IMAGE: 64, DETECTIONS_PER_IMG: 12, SCORE_THRESH: 0.05}

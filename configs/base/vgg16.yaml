# The host's VGG-16 set-up, whose own file still names a ResNet body. It needs a VGG-16 detector.
_BASE_: host://e2e_relation_VGG16_1x.yaml
MODEL:
  BACKBONE: {CONV_BODY: VGG-16}
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn_vgg16/model_final.pth

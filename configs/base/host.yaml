# Defaults of the host backend, under the host's stock YAML.
GLOVE_DIR: glove
OUTPUT_DIR: ""  # output/<data set>/<predictor>-<mode>
MODEL:
  DEVICE: ""  # a GPU if there is one
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/model_final.pth
DATASETS:
  TRAIN: [VG_stanford_filtered_with_attribute_train]
  VAL: [VG_stanford_filtered_with_attribute_val]
  TEST: [VG_stanford_filtered_with_attribute_test]

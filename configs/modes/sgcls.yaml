# Lay this over any config for SGCls.
MODEL:
  ROI_RELATION_HEAD: {USE_GT_BOX: True, USE_GT_OBJECT_LABEL: False}

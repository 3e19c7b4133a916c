# Lay this over any config for SGDet.
MODEL:
  ROI_RELATION_HEAD: {USE_GT_BOX: False, USE_GT_OBJECT_LABEL: False}

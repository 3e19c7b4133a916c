# Switches off every addition, so that either model is the one in its paper.
# Widths, schedule and augmentation belong to the data set's config, and stay.
MODEL:
  ROI_RELATION_HEAD:
    HLNET: {FREQUENCY_BIAS: True}
    KWGNN: {FOCAL_ALPHA: 0.1}
    EXTRAS: {GEOMETRY: False, DROPOUT: 0.0, FOREGROUND_LOSS: 0.0, LATE_FREQUENCY: 0.0}

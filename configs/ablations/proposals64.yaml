# The HL-Net paper's 64 proposals in SGDet, where the host keeps 80. It changes the protocol for any predictor.
MODEL:
  ROI_HEADS: {DETECTIONS_PER_IMG: 64, NMS: 0.3}

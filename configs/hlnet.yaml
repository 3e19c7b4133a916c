# HL-Net as in its paper, on VG150 with the host's X-101-FPN detector, in PredCls.
# The paper's optimiser and schedule are in recipes/HLNetPredictor.yaml, so that they follow PREDICTOR.
_BASE_: host://e2e_relation_X_101_32_8_FPN_1x.yaml
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: HLNetPredictor
    HLNET:
      HIDDEN_DIM: 512
      ART: {ENABLED: True, NUM_LAYERS: 5, TAU: 0.5}
      RFP: {ENABLED: True, NUM_STEPS: 4, BETA: -0.5}
      HMP: {ENABLED: True}

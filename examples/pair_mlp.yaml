PLUGINS: ["{config_dir}/pair_mlp.py"]
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: PairMLPPredictor

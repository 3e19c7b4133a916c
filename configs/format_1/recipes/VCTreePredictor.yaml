_BASE_: MotifPredictor.yaml

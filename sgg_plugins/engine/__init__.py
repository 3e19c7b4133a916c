"""One training loop and one test loop, for every backend and predictor."""

"""Everything after the detector, once for all predictors: sampling pairs, the predictor, the criterion and decoding."""

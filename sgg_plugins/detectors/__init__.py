"""The first stage: everything frozen. It gives maps, boxes and class scores, and knows nothing of predictors."""

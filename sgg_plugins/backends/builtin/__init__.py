"""PredCls and SGCls without the host: a frozen backbone, RoI pooling and one of the plugin's predictors."""

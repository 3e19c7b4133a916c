# The best trade of recall for mean recall that we know, for any predictor. No REBALANCE key added to it on VRD.
# The knee suits 50 to 70 predicates; docs/metrics.md says how to choose it.
TEST:
  LOGIT_ADJUSTMENT: 1.0
  ADJUSTMENT_KNEE: 0.035
  ADJUSTMENT_RERANKS: True

# One's own boxes and labels, without pixels.
_BASE_: small.yaml
MODEL:
  BACKBONE: {CONV_BODY: none}

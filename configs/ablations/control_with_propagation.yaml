# The control, but with the class scores passed between the boxes, which is no part of either paper.
_BASE_: control.yaml
MODEL.ROI_RELATION_HEAD.EXTRAS.SCORE_PROPAGATION: True

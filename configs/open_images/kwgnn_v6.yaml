# Open Images results are reported in SGDet.
_BASE_: [../kwgnn.yaml, ../base/open_images_v6.yaml, ../modes/sgdet.yaml]

_BASE_: [../kwgnn.yaml, ../base/vgg16.yaml]

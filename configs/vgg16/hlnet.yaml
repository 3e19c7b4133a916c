_BASE_: [../hlnet.yaml, ../base/vgg16.yaml]

_BASE_: [../kwgnn.yaml, ../base/gqa200.yaml]

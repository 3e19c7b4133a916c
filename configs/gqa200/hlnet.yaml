_BASE_: [../hlnet.yaml, ../base/gqa200.yaml]

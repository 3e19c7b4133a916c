# SGG-Benchmark reports PSG in SGDet.
_BASE_: [../kwgnn.yaml, ../base/psg.yaml, ../modes/sgdet.yaml]

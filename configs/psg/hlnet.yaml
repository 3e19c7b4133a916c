# SGG-Benchmark reports PSG in SGDet.
_BASE_: [../hlnet.yaml, ../base/psg.yaml, ../modes/sgdet.yaml]

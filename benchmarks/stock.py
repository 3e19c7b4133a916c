"""The host, or the official HL-Net's fork of it, with nothing of ours but the fixes that make it run."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from harness import HEAD, OBJECTS, PREDICATES

from sgg_plugins.data.statistics import Statistics
from sgg_plugins.data.word_vectors import word_vectors
from sgg_plugins.structures import Vocabulary

VOCABULARY = Vocabulary(tuple(f"o{i}" for i in range(OBJECTS)), tuple(f"p{i}" for i in range(PREDICATES)))
STATISTICS = Statistics(VOCABULARY, np.ones((OBJECTS, OBJECTS, PREDICATES), np.int64))
# As in the official training scripts.
OFFICIAL = [f"{HEAD}.PREDICTOR", "HLNetPredictor", f"{HEAD}.MP_LAYER_NUM", 5, f"{HEAD}.PPR_ALPHA", -0.5]
MODES = {
    "predcls": [],
    "sgcls": [f"{HEAD}.USE_GT_OBJECT_LABEL", False],
    "sgdet": [f"{HEAD}.USE_GT_BOX", False, f"{HEAD}.USE_GT_OBJECT_LABEL", False],
}


def stock_config(options: list[Any]) -> Any:
    """Import the checkout in SGG_BENCHMARK_ROOT, give it made-up statistics and word vectors, and read its YAML."""
    # The fork imports these, and uses none of them here.
    absent = [name for name in ("imp", "dill", "ipdb") if find_spec(name) is None]
    sys.modules.update({name: ModuleType(name) for name in absent}, tensorboardX=SimpleNamespace(SummaryWriter=None))
    sys.modules["maskrcnn_benchmark.layers.cython_nms"] = SimpleNamespace(cython_nms=None)
    root: Path = import_module("sgg_plugins.backends.host").ROOT
    from maskrcnn_benchmark.config import cfg

    from sgg_plugins.backends.host.datasets import host_statistics

    cfg.merge_from_file(root / "configs" / "e2e_relation_X_101_32_8_FPN_1x.yaml")
    cfg.merge_from_list(options)
    import_module("maskrcnn_benchmark.modeling.detector")
    for name in absent:
        del sys.modules[name]
    for name, module in list(sys.modules.items()):
        if name.startswith("maskrcnn_benchmark.modeling.roi_heads.relation_head."):
            module.get_dataset_statistics = lambda cfg: host_statistics(cfg, STATISTICS)
            module.obj_edge_vectors = lambda names, wv_dir, wv_dim, **_: word_vectors(names, wv_dim, None)
    return cfg

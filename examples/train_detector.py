"""Train a Faster R-CNN with the host's own loop: python examples/train_detector.py CONFIG [KEY VALUE ...]"""

import runpy
import sys
from pathlib import Path

import torch

import sgg_plugins

sgg_plugins.register()

import maskrcnn_benchmark  # noqa: E402
from maskrcnn_benchmark.utils.logger import setup_logger  # noqa: E402

cfg = sgg_plugins.load_config(sys.argv[1], sys.argv[2:])
tool = runpy.run_path(str(Path(maskrcnn_benchmark.__file__).parents[1] / "tools" / "detector_pretrain_net.py"))
Path(cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
torch.manual_seed(cfg.SEED)
model = tool["train"](cfg, 0, False, setup_logger("maskrcnn_benchmark", cfg.OUTPUT_DIR, 0))
tool["run_test"](cfg, model, False)

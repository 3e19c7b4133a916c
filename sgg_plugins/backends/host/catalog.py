"""PATHS_CATALOG for the host's own loop: the plugin's data set names and DATASETS.ROOT, then the host's entries."""

from typing import Any

from maskrcnn_benchmark.config import paths_catalog
from yacs.config import CfgNode

from sgg_plugins.backends import vg_files
from sgg_plugins.config import derived
from sgg_plugins.errors import UserError

ModelCatalog = paths_catalog.ModelCatalog


class DatasetCatalog:
    @staticmethod
    def get(name: str, cfg: CfgNode) -> dict[str, Any]:
        try:
            derived.parse_dataset_name(name)
        except UserError:
            return dict(paths_catalog.DatasetCatalog.get(name, cfg))
        if derived.is_visual_genome(name) and (cfg.MODEL.ATTRIBUTE_ON or cfg.TEST.CUSTUM_EVAL):  # host-only features
            entry, files = paths_catalog.DatasetCatalog.get(name, cfg), vg_files.locate(cfg, name)
            entry["args"].update(
                zip(("img_dir", "roidb_file", "dict_file", "image_file"), map(str, vars(files).values()))
            )
            return dict(entry)
        return {"factory": "SceneDataset", "args": {"cfg": cfg, "split": name}}

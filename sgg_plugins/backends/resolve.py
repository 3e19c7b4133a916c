"""From config files and command-line options to one checked config.

Later layers win: defaults, the host's stock YAML, the predictor's recipe, other YAML files, the command line.
"""

import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from sgg_plugins.backends.location import find_host
from sgg_plugins.backends.predictors import PREDICTORS
from sgg_plugins.config import derived
from sgg_plugins.config.defaults import HEAD, add_keys
from sgg_plugins.config.layers import CONFIG_DIR, HOST_PREFIX, Layer, command_line_layer, find_config, read_layers
from sgg_plugins.config.validation import choose, validate
from sgg_plugins.config.values import merge
from sgg_plugins.errors import UserError, did_you_mean

_STOCK_FILES = ("e2e_relation_X_101_32_8_FPN_1x.yaml", "e2e_relation_R_101_FPN_1x.yaml", "e2e_relation_VGG16_1x.yaml")
_STOCK_OUTPUT_DIR = "./output/relation_baseline"


def load_config(files: str | Path | Sequence[str | Path], options: Sequence[Any] = ()) -> CfgNode:
    """Read YAML files, each laid over the one before, and then KEY VALUE options.

    A missing host is not an error here, so that it can be reported together with everything else that is missing.
    """
    names = [files] if isinstance(files, str | Path) else files
    layers = [layer for name in names for layer in read_layers(find_config(str(name)))]
    return _resolve([*layers, command_line_layer([str(option) for option in options])])


def restore_config(saved: Mapping[str, Any], options: Sequence[Any] = ()) -> CfgNode:
    """The config stored in a checkpoint. It cannot make the program import a file; only `options` can."""
    values = {key: value for key, value in saved.items() if key not in ("PLUGINS", "PATHS_CATALOG", "MODEL.WEIGHT")}
    return _resolve([Layer("The checkpoint's config", values), command_line_layer([str(o) for o in options])])


def _resolve(layers: list[Layer]) -> CfgNode:
    backend = next((str(layer.values["BACKEND"]) for layer in reversed(layers) if "BACKEND" in layer.values), "host")
    on_host = choose("BACKEND", backend, ("host", "builtin")) == "host"
    host = find_host() if on_host else None
    stock = [layer for layer in layers if _is_stock(layer, host)]
    own = [layer for layer in layers if layer not in stock]
    cfg, base = add_keys(CfgNode()), read_layers(CONFIG_DIR / "base" / "host.yaml") if on_host else []
    if host:
        from sgg_plugins.backends.host.registry import default_config

        cfg = default_config()
        chosen = stock[-1] if stock else Layer(HOST_PREFIX + _STOCK_FILES[0], {})
        base += [chosen] if chosen.values else read_layers(host / "configs" / chosen.source.removeprefix(HOST_PREFIX))
        if base[-1].values.get("OUTPUT_DIR") == _STOCK_OUTPUT_DIR:  # Every run would share it.
            del base[-1].values["OUTPUT_DIR"]

    def merged(*groups: list[Layer]) -> CfgNode:
        result = cfg.clone()
        for layer in (layer for group in groups for layer in group):
            merge(result, layer.values, layer.source, skip_unknown=on_host and not host)
        return result

    without_recipe = merged(base, own)
    predictor = _predictor(without_recipe, host)
    recipe = CONFIG_DIR / "recipes" / f"{predictor}.yaml"
    return _finish(merged(base, read_layers(recipe) if recipe.is_file() else [], own))


def _is_stock(layer: Layer, host: Path | None) -> bool:
    path = Path(layer.source)
    in_host = host is not None and path.name in _STOCK_FILES and path.resolve().parent == host / "configs"
    return in_host or layer.source.startswith(HOST_PREFIX)


def _predictor(cfg: CfgNode, host: Path | None) -> str:
    """Import the config's plugins, and check that its predictor exists."""
    for plugin in cfg.PLUGINS:
        if not Path(plugin).is_file():
            raise UserError(f"PLUGINS names {plugin}, which is not a file.")
        runpy.run_path(plugin)
    name, known = str(cfg.MODEL.ROI_RELATION_HEAD.PREDICTOR), list(PREDICTORS)
    if host:
        from sgg_plugins.backends.host.registry import register_predictors

        known = register_predictors()
    if name in known or (cfg.BACKEND.lower() == "host" and not host):
        return name
    if (CONFIG_DIR / "recipes" / f"{name}.yaml").is_file():
        raise UserError(f"{name} is one of the host's predictors. Add BACKEND host.")
    raise UserError(f"{HEAD}.PREDICTOR must be one of {', '.join(known)}, not {name}.{did_you_mean(name, known)}")


def _finish(cfg: CfgNode) -> CfgNode:
    validate(cfg)
    if cfg.MODEL.WEIGHT.startswith("catalog://"):  # ImageNet weights, which only the detector's training uses
        cfg.MODEL.WEIGHT = ""
    cfg.MODEL.DEVICE = cfg.MODEL.DEVICE.lower() or derived.default_device()
    cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR or derived.default_output_dir(cfg)).expanduser())
    cfg.freeze()
    return cfg

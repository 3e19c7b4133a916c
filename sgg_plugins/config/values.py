"""Dotted keys, and values as people type them in YAML or on the command line."""

import math
from collections.abc import Mapping
from typing import Any

from yacs.config import CfgNode

from sgg_plugins.errors import UserError, did_you_mean

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_FRACTIONAL = {"SOLVER.BIAS_LR_FACTOR"}  # whole numbers in the host's defaults only by accident


def flatten(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in node.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def assign(cfg: CfgNode, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        cfg = cfg.setdefault(section, CfgNode())
    cfg[name] = value


def merge(cfg: CfgNode, values: Mapping[str, Any], source: str, skip_unknown: bool = False) -> None:
    """Set each dotted key, read as the type of its default. `source` names where the values come from."""
    defaults = flatten(cfg)
    for key, value in values.items():
        if key not in defaults:
            if skip_unknown or (value == "" and any(known.startswith(f"{key}.") for known in defaults)):
                continue
            longer = [known for known in defaults if known.endswith(f".{key.upper()}")]
            hint = f" Did you mean {' or '.join(longer)}?" if longer else did_you_mean(key, defaults)
            raise UserError(f"{source}: there is no key {key}.{hint}")
        try:
            assign(cfg, key, _read(value, 0.0 if key in _FRACTIONAL else defaults[key]))
        except ValueError as error:
            raise UserError(f"{source}: {key} must be {error}, not {value!r}.") from None
    if "SOLVER.MAX_ITER" in values and "SOLVER.EPOCHS" not in values:
        cfg.SOLVER.EPOCHS = 0  # The later way of giving the length wins.


def _read(value: Any, default: Any) -> Any:
    if isinstance(default, tuple | list):
        if not isinstance(value, tuple | list):
            value = [item.strip().strip("'\"") for item in str(value).strip().strip("()[]").split(",") if item.strip()]
        example = default[0] if default else ""
        if type(example) is int and any("." in str(item) for item in value):
            example = 0.0
        return type(default)(_read(item, example) for item in value)
    if isinstance(value, tuple | list):
        raise ValueError("a single value")
    text = str(value).strip()
    if isinstance(default, bool):
        if text.lower() not in _BOOLEANS:
            raise ValueError("True or False")
        return _BOOLEANS[text.lower()]
    if isinstance(default, int | float):
        return _number(text, whole=isinstance(default, int))
    return None if default is None and text.lower() in ("", "none", "null") else text


def _number(text: str, whole: bool) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (whole and not number.is_integer()):
        raise ValueError("a whole number" if whole else "a number, with a point before any decimals")
    return int(number) if whole else number

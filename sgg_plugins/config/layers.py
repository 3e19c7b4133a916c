"""YAML files with `_BASE_` inheritance, and KEY VALUE arguments, as an ordered list of layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from yacs.config import CfgNode

from sgg_plugins.errors import UserError, did_you_mean
from sgg_plugins.files import read_text
from sgg_plugins.settings.values import assign

PACKAGE_DIR = Path(__file__).resolve().parents[1]
CONFIG_DIR = PACKAGE_DIR / "configs" if (PACKAGE_DIR / "configs").is_dir() else PACKAGE_DIR.parent / "configs"

# The packaged files that have changed since format 1, as they were. Its runs keep the settings that they began with.
FORMAT_1_DIR = CONFIG_DIR / "format_1"

CONFIG_FILE = "config.yml"  # in a run's folder
HOST_PREFIX = "host://"
CONFIG_DIR_TOKEN = "{config_dir}"  # In a value, stands for the folder of its file.


@dataclass(frozen=True)
class Layer:
    source: str  # a file's path, host://NAME for a file of the host's that is not read yet, or "Command line"
    values: dict[str, Any]  # by dotted key

    @property
    def is_packaged(self) -> bool:
        return Path(self.source).resolve().is_relative_to(CONFIG_DIR)


def find_config(name: str, beside: Path = Path()) -> Path:
    """A file by its path or, failing that, a packaged one such as demo/hlnet.yaml or configs/demo/hlnet.yaml."""
    for path in (beside / Path(name).expanduser(), CONFIG_DIR / name.removeprefix("configs/")):
        if path.is_file():
            return path
    packaged = [path.relative_to(CONFIG_DIR).as_posix() for path in CONFIG_DIR.rglob("*.yaml")]
    packaged = [other for other in packaged if not other.startswith(FORMAT_1_DIR.name)]
    raise UserError(f"There is no config file {name}.{did_you_mean(name, packaged)}")


def read_layers(path: Path, format_1: bool = False, including: tuple[Path, ...] = ()) -> list[Layer]:
    """A file's bases, in order, and then the file."""
    if path.resolve() in including:
        raise UserError(f"{path} inherits from itself through _BASE_.")
    stored = path
    if format_1 and path.resolve().is_relative_to(CONFIG_DIR):
        earlier = FORMAT_1_DIR / path.resolve().relative_to(CONFIG_DIR)
        stored = earlier if earlier.is_file() else path
    try:
        root = yaml.compose(read_text(stored), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(root, yaml.MappingNode):
        raise UserError(f"{path} holds no KEY: value lines.")
    values: dict[str, Any] = {}
    _collect(root, "", values, path)
    bases = values.pop("_BASE_", [])
    layers = []
    for base in [bases] if isinstance(bases, str) else bases:
        if base.startswith(HOST_PREFIX):
            layers.append(Layer(base, {}))
        else:
            layers += read_layers(find_config(base, path.parent), format_1, (*including, path.resolve()))
    return [*layers, Layer(str(path), values)]


def _collect(node: yaml.MappingNode, prefix: str, values: dict[str, Any], path: Path) -> None:
    """Values stay text until their key's type is known. A section may appear twice; a key may not."""
    for name, value in node.value:
        key = f"{prefix}{name.value}"
        if isinstance(value, yaml.MappingNode):
            _collect(value, f"{key}.", values, path)
        elif key in values:
            raise UserError(f"{path}, line {name.start_mark.line + 1}: {key} is set twice. Remove one.")
        elif isinstance(value, yaml.SequenceNode):
            values[key] = [str(item.value).replace(CONFIG_DIR_TOKEN, str(path.parent)) for item in value.value]
        else:
            values[key] = value.value.replace(CONFIG_DIR_TOKEN, str(path.parent))


def command_line_layer(options: Sequence[str]) -> Layer:
    """KEY VALUE or KEY=VALUE arguments."""
    values, remaining = {}, iter(options)
    for option in remaining:
        if option.startswith("--"):
            raise UserError(f"Put {option} before the KEY VALUE pairs.")
        key, equals, inline = option.partition("=")
        value = inline if equals else next(remaining, None)
        if value is None:
            raise UserError(f"Options come as KEY VALUE pairs, and {key} has no value.")
        values[key] = value
    return Layer("Command line", values)


def to_yaml(values: Mapping[str, Any]) -> str:
    """Dotted keys as a nested YAML file that `read_layers` reads back."""
    tree = CfgNode()
    for key, value in values.items():
        assign(tree, key, value)
    return str(tree.dump(allow_unicode=True))

"""The predictors by name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sgg_plugins.errors import UserError
from sgg_plugins.models.interface import RelationModel, Task
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.declaring import defaults_of, filled
from sgg_plugins.settings.head import HEAD
from sgg_plugins.settings.watching import WatchedNode

Builder = TypeVar("Builder", bound=Callable[[Any, Task], RelationModel])


@dataclass(frozen=True)
class PredictorEntry:
    name: str
    builder: Callable[[Any, Task], RelationModel]
    source: Path  # the file that defines the model
    defaults: Any = None  # an instance of its settings class; without one the builder takes the whole config
    recipe: Path | None = None
    uses_word_vectors: bool = True

    @property
    def prefix(self) -> str:
        """ProtoPredictor's keys are under MODEL.ROI_RELATION_HEAD.PROTO."""
        return f"{HEAD}.{(self.name.removesuffix('Predictor') or self.name).upper()}."

    def settings(self, config: Config) -> Any:
        if self.defaults is None:
            return WatchedNode.copy_of(config.node)
        return filled(self.defaults, config.values, self.prefix)

    def build(self, config: Config, task: Task) -> RelationModel:
        model = self.builder(self.settings(config), task)
        if not isinstance(model, RelationModel):
            raise UserError(f"The builder of {self.name} must return a RelationModel, not {type(model).__name__}.")
        return model


PREDICTORS: dict[str, PredictorEntry] = {}


def register_predictor(
    name: str, settings: type | None = None, recipe: str | Path | None = None
) -> Callable[[Builder], Builder]:
    """Make a function or class that builds a model selectable as PREDICTOR `name`, on both backends.

    With `settings`, a dataclass whose fields become config keys, it is called with (settings, task); else with
    (cfg, task). `recipe` is a YAML file that applies whenever the predictor is chosen; a relative path starts at
    the folder of the builder's file.
    """

    def register(builder: Builder) -> Builder:
        source = Path(inspect.getfile(builder))
        path = source.parent / recipe if recipe else None
        if recipe and path and not path.is_file():
            path = Path(recipe).absolute()
            if not path.is_file():
                raise UserError(f"The recipe of {name}, {source.parent / recipe}, is missing.")
        PREDICTORS[name] = PredictorEntry(name, builder, source, settings and defaults_of(settings), path)
        return builder

    return register

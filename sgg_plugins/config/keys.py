"""All keys of a config: the core's, the registered predictors' and losses', and the host's. Which does a run read?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from yacs.config import CfgNode

from sgg_plugins.config import shipped  # noqa: F401  (It fills the registries.)
from sgg_plugins.config.layers import PACKAGE_DIR
from sgg_plugins.errors import UserError
from sgg_plugins.models.registry import PREDICTORS, PredictorEntry
from sgg_plugins.relation.criterion import LOSSES, LossEntry
from sgg_plugins.settings.config import CORE_SETTINGS, Config
from sgg_plugins.settings.declaring import Role, Setting, declared_in
from sgg_plugins.settings.head import HEAD
from sgg_plugins.settings.values import SECOND_NAMES, add_missing

EFFECT_TYPE = f"{HEAD}.CAUSAL.EFFECT_TYPE"

# Widths of the host's predictors. They exist on the builtin backend too, so that one file can serve both.
_HOST_WIDTHS = {
    f"{HEAD}.CONTEXT_HIDDEN_DIM": 512,
    f"{HEAD}.CONTEXT_POOLING_DIM": 4096,
    f"{HEAD}.TRANSFORMER.INNER_DIM": 2048,
    f"{HEAD}.TRANSFORMER.NUM_HEAD": 8,
}
# The roles of the host's other keys, by the first prefix that fits. Those that fit none shape the model.
_HOST_ROLES = {
    EFFECT_TYPE: Setting("none", role=Role.TEST, label=str, choices=("none", "TDE", "NIE", "TE")),
    f"{HEAD}.NUM_CLASSES": Setting(role=Role.NONE),  # The data set's vocabulary decides.
    "MODEL.ROI_BOX_HEAD.NUM_CLASSES": Setting(role=Role.NONE),
    "MODEL.RPN.": Setting(role=Role.BOTH),
    "MODEL.ROI_HEADS.": Setting(role=Role.BOTH),
    "DATALOADER.": Setting(role=Role.BOTH, low=0),
    "TEST.": Setting(role=Role.TEST),
    **dict.fromkeys(("SOLVER.", "DATASETS.", "PATHS_", "AMP_VERBOSE", "DETECTED_SGG_DIR"), Setting(role=Role.NONE)),
}
# The ranges of the host's keys, by how their names end.
_HOST_COUNTS = (
    *("_DIM", "NUM_HEAD", "_LAYER", "TOP_N_TRAIN", "TOP_N_TEST"),
    *("_CHANNEL", "_CHANNELS", "NUM_GROUPS", "WIDTH_PER_GROUP", "NUM_ATTRIBUTES"),
)
_HOST_SHARES = ("DROPOUT_RATE", "NMS_THRESH", "IOU_THRESHOLD", "POSITIVE_FRACTION")
_HOST_DETECTOR = ("MODEL.", "INPUT.", "DATALOADER.")
_HOST_SWITCHES = ("TEST.ALLOW_LOAD_FROM_CACHE", "TEST.RELATION.SYNC_GATHER", "TEST.CUSTUM_", "TEST.EXPECTED_RESULTS")


def _entries() -> Iterator[PredictorEntry | LossEntry]:
    entries: list[PredictorEntry | LossEntry] = [*PREDICTORS.values(), *LOSSES.values()]
    return (entry for entry in entries if entry.defaults is not None)


def declared_settings() -> dict[str, Setting]:
    """Every setting that is declared as a dataclass field, by its key."""
    found = dict(CORE_SETTINGS)
    for entry in _entries():
        if any(key.startswith(entry.prefix) or f"{key}." == entry.prefix for key in CORE_SETTINGS):
            raise UserError(f"The keys of {entry.name} would go under {entry.prefix[:-1]}, which is taken. Rename it.")
        own = declared_in(entry.defaults, entry.prefix)
        if isinstance(entry, LossEntry):
            own = {key: replace(declared, role=Role.TRAINING) for key, declared in own.items()}
        found |= own
    return found


def add_keys(cfg: CfgNode) -> CfgNode:
    """Give a config, the host's or an empty one, every key of ours that it lacks."""
    defaults = {key: declared.default for key, declared in declared_settings().items()}
    return add_missing(
        cfg, defaults | {second: defaults[first] for second, first in SECOND_NAMES.items()} | _HOST_WIDTHS
    )


def all_settings(config: Config) -> dict[str, Setting]:
    """What is known of each key of a config."""
    declared = declared_settings()
    return {key: declared.get(key) or _host_setting(key) for key in config.values if key not in SECOND_NAMES}


def settings_in_use(config: Config) -> dict[str, Setting]:
    """The keys that this run may read. Code that takes the whole config is taken to read all of the host's keys."""
    declared = declared_settings()
    predictor = PREDICTORS.get(config.head.predictor)
    takes_whole_config = predictor is None or predictor.defaults is None
    own = [entry for entry in (predictor, LOSSES[config.head.loss.type]) if entry and entry.defaults is not None]
    in_use = {}
    for key, setting in all_settings(config).items():
        if key in CORE_SETTINGS:
            used = all(condition(config) for condition in setting.read_if)
        elif key in declared:
            entry = next((entry for entry in own if key.startswith(entry.prefix)), None)
            used = entry is not None and all(condition(entry.settings(config)) for condition in setting.read_if)
        else:
            of_detector = config.host_backbone and key.startswith(_HOST_DETECTOR) and not key.startswith(HEAD)
            used = (takes_whole_config or of_detector) and not key.startswith(_HOST_SWITCHES)
        if used:
            in_use[key] = setting
    return in_use


def values_in_use(config: Config, *roles: Role) -> dict[str, Any]:
    return {key: config.values[key] for key, setting in settings_in_use(config).items() if setting.role in roles}


def unread_keys(config: Config, read_by_host_code: set[str]) -> list[str]:
    """The keys that the user set and that make no difference to this run."""
    declared, in_use = declared_settings(), settings_in_use(config)

    def is_read(key: str) -> bool:
        key = SECOND_NAMES.get(key, key)
        if key in declared:
            return key in in_use and key not in config.request.overruled
        return key in read_by_host_code or key == "PATHS_CATALOG"

    return sorted(key for key in config.request.own_keys if not is_read(key))


def keys_of_other_plugins(config: Config) -> tuple[str, ...]:
    """Prefixes that a saved config leaves out, since a later command may not have those plugins."""
    own = (config.head.predictor, config.head.loss.type)
    return tuple(e.prefix for e in _entries() if e.name not in own and not e.source.is_relative_to(PACKAGE_DIR))


def _host_setting(key: str) -> Setting:
    setting = next((setting for prefix, setting in _HOST_ROLES.items() if key.startswith(prefix)), Setting())
    if key.endswith(_HOST_COUNTS):
        return replace(setting, low=1)
    return replace(setting, low=0, high=1) if key.endswith(_HOST_SHARES) else setting

"""What must be named wherever a result is shown."""

from sgg_plugins.config import keys
from sgg_plugins.engine.checkpoints import Checkpoint
from sgg_plugins.evaluation.record import option_labels
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.declaring import Role, filled
from sgg_plugins.settings.head import HEAD

# A result shows its data set and mode anyway, and the adjustment has a label for all its keys.
_SHOWN_OTHERWISE = ("DATASETS.", f"{HEAD}.USE_GT_", "TEST.LOGIT_ADJUSTMENT", "TEST.ADJUSTMENT_")


def labels_of(config: Config, state: Checkpoint, changed_code: bool) -> list[str]:
    """Rebalancing in training, each departure from the standard test, and whatever else differs from training."""
    saved = state.config or config.values
    trained = filled(Config(), saved)
    labels = []
    for key, setting in keys.settings_in_use(config).items():
        value = saved.get(key, setting.default) if setting.role is Role.TRAINING else config.values[key]
        if setting.label and value != setting.default:
            labels.append(setting.label(value))
        elif setting.role in (Role.BOTH, Role.TEST) and not (setting.label or key.startswith(_SHOWN_OTHERWISE)):
            in_training = saved.get(key, value if setting.default is None else setting.default)
            if value != in_training:
                labels.append(f"{key.removeprefix(f'{HEAD}.')} {value}")
    if trained.head.loss.type == "focal":
        labels = [label.replace("class weights", "per-class focal α") for label in labels]
    labels += option_labels(config.test.adjustment_options)
    if trained.mode != config.mode:
        labels.append(f"trained in {trained.mode}")
    if not state.finished:
        labels.append(f"iteration {state.iteration}")
    return labels + ["changed code"] * changed_code

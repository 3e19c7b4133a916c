"""What must be named wherever a result is shown."""

from pathlib import Path

from sgg_plugins.config import keys
from sgg_plugins.engine.run import Run
from sgg_plugins.evaluation.record import option_labels
from sgg_plugins.settings.config import Config
from sgg_plugins.settings.declaring import Role, filled
from sgg_plugins.settings.head import HEAD

# A result shows its data set and mode anyway, and the adjustment has a label for all its keys.
_SHOWN_OTHERWISE = ("DATASETS.", f"{HEAD}.USE_GT_", "TEST.LOGIT_ADJUSTMENT", "TEST.ADJUSTMENT_")


def labels_of(run: Run) -> list[str]:
    """Rebalancing in training, each departure from the standard test, and whatever else differs from training."""
    config, state = run.config, run.state
    saved = state.config or config.values
    trained = filled(Config(), saved)
    labels = []
    for key, setting in keys.settings_in_use(config).items():
        if key == keys.EFFECT_TYPE and key not in run.model.keys_read:  # Only a causal predictor has effects.
            continue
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
    detections = Path(config.datasets.detections).name
    in_training = Path(trained.datasets.detections).name if state.config else ""
    if config.mode == "sgdet" and detections not in ("", in_training):
        labels.append(f"detections {detections}")
    if trained.mode != config.mode:
        labels.append(f"trained in {trained.mode}")
    if not state.finished:
        labels.append(f"iteration {state.iteration}")
    return labels + ["changed code"] * bool(run.changed_code)

"""Where a detector's file is, unless the user says otherwise."""

from pathlib import Path

from sgg_plugins.data.datasets import parse_name
from sgg_plugins.settings.config import Config

_OF_VISUAL_GENOME = "checkpoints/pretrained_faster_rcnn/model_final.pth"  # the host backend's default


def default_detector_file(config: Config, runs: Path) -> str:
    """`runs` is the folder of the data set's runs. A fold has its own file, since any other has seen its test."""
    name = config.model.pretrained_detector_ckpt
    if config.detector_kind not in ("trained", "faster_rcnn"):
        return name
    if config.detector_kind == "trained" and name in ("", _OF_VISUAL_GENOME):
        words = ["detector", config.model.backbone.conv_body.removeprefix("timm/"), str(config.input.min_size_test)]
        if (split := parse_name(config.train_name)[1]) != "train":
            words.append(split)
        name = (runs / "-".join(words) / "model_final.pth").as_posix()
    path = Path(name)
    fold = f"-fold{config.datasets.fold}of{config.datasets.folds}"
    if not (name and config.datasets.folds) or path.parent.name.endswith(fold):
        return name
    return (path.parent.parent / (path.parent.name + fold) / path.name).as_posix()

"""Frozen backbones that need no detector file: timm/<name> and pixels. Both backends use them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from sgg_plugins.errors import UserError, did_you_mean


class Backbone(nn.Module):
    """RGB images [B, 3, H, W] from 0 to 1, to a list of one feature map."""

    out_channels: int


class PixelBackbone(Backbone):
    """The image itself, scaled down. It has no weights, and is enough for the demo's shapes and colours."""

    out_channels = 3

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, images: Tensor) -> list[Tensor]:
        return [4 * F.avg_pool2d(images, self.stride, ceil_mode=True) - 2]


class TimmBackbone(Backbone):
    """One stage of a timm model. Each feature vector is standardised, so that one recipe suits any backbone."""

    body: Any
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, stride: int, pretrained: bool) -> None:
        import timm  # Slow to import.

        super().__init__()
        if not timm.is_model(name):
            raise UserError(f"timm has no model {name}.{did_you_mean(name, timm.list_models())}")
        try:
            with torch.device("meta"):
                outline: Any = timm.create_model(name, features_only=True)
            strides = outline.feature_info.reduction()
            if stride not in strides:
                raise UserError(f"MODEL.BACKBONE.STRIDE must be one of {sorted(set(strides))} for timm/{name}.")
            stage = max(index for index, value in enumerate(strides) if value == stride)
            self.body = timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=(stage,))
        except UserError:
            raise
        except Exception as error:  # The download fails with the errors of several libraries.
            raise UserError(f"Cannot load timm/{name}, whose weights come from huggingface.co: {error}") from None
        self.out_channels = self.body.feature_info.channels()[0]
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.body.pretrained_cfg[key]).view(3, 1, 1))
        self.requires_grad_(False).train(False)

    def train(self, mode: bool = True) -> "TimmBackbone":
        return super().train(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        (features,) = self.body(((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last))
        if getattr(self.body, "output_fmt", None) != "NHWC":
            features = features.permute(0, 2, 3, 1)
        return [F.layer_norm(features.float(), (self.out_channels,)).permute(0, 3, 1, 2)]


def build_backbone(cfg: CfgNode, pretrained: bool) -> Backbone | None:
    body, stride = cfg.MODEL.BACKBONE.CONV_BODY, cfg.MODEL.BACKBONE.STRIDE
    if body == "none":
        return None
    return PixelBackbone(stride) if body == "pixels" else TimmBackbone(body.removeprefix("timm/"), stride, pretrained)

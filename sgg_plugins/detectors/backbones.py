"""Frozen backbones that need no detector file: timm/<name> and pixels. Both backends use them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgg_plugins.data.images import image_digest
from sgg_plugins.data.samples import Sample
from sgg_plugins.detectors.maps import Maps
from sgg_plugins.errors import UserError, did_you_mean
from sgg_plugins.settings.config import Config


class Backbone(nn.Module):
    """From samples to feature maps. This one, the backbone `none`, gives no map at all."""

    out_channels = 0
    scales: tuple[float, ...] = ()  # of the levels that are pooled
    size_multiple = 1  # The loader rounds an image's sides to a multiple of this.

    def maps(self, samples: Sequence[Sample], device: torch.device) -> Maps:
        return Maps([[] for _ in samples], self.scales)


class OneMapBackbone(Backbone):
    """`forward` takes RGB images [B, 3, H, W] from 0 to 1 to a list of one feature map. Each image is taken alone."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.stride = config.model.backbone.stride
        self.scales = (1 / self.stride,)
        self._cache: dict[tuple, Tensor] = {}
        self._cache_room = config.dataloader.feature_cache_mb * 2**20

    def maps(self, samples: Sequence[Sample], device: torch.device) -> Maps:
        keys = [(image_digest(s.scene.path), s.scene.verbatim, s.view) for s in samples]
        new = {key: sample for key, sample in zip(keys, samples) if key not in self._cache}
        maps = {}
        with ThreadPoolExecutor() as pool:
            for key, pixels in zip(new, pool.map(Sample.pixels, new.values())):
                image = torch.from_numpy(pixels).to(device).permute(2, 0, 1).contiguous() / 255
                maps[key] = features = self(image[None])[0][0]
                if features.nbytes <= self._cache_room:
                    self._cache[key] = features.cpu()
                    self._cache_room -= features.nbytes
        return Maps([[maps[key] if key in maps else self._cache[key].to(device)] for key in keys], self.scales)


class PixelBackbone(OneMapBackbone):
    """The image itself, scaled down. It has no weights, and is enough for the demo's shapes and colours."""

    out_channels = 3

    def forward(self, images: Tensor) -> list[Tensor]:
        return [4 * F.avg_pool2d(images, self.stride, ceil_mode=True) - 2]


class TimmBackbone(OneMapBackbone):
    """One stage of a timm model. Each feature vector is standardised, so that one recipe suits any backbone."""

    body: Any
    mean: Tensor
    std: Tensor

    def __init__(self, config: Config, pretrained: bool) -> None:
        import timm  # Slow to import.

        super().__init__(config)
        name, stride = config.model.backbone.conv_body.removeprefix("timm/"), self.stride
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


def build_backbone(config: Config, pretrained: bool) -> Backbone:
    body = config.model.backbone.conv_body
    if body == "none":
        return Backbone()
    return PixelBackbone(config) if body == "pixels" else TimmBackbone(config, pretrained)

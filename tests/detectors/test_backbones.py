"""timm's models as backbones, with random weights."""

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from sgg_plugins.config.loading import resolve
from sgg_plugins.detectors.backbones import build_backbone
from sgg_plugins.detectors.maps import Maps
from sgg_plugins.errors import UserError
from sgg_plugins.models.routes import fast_routes

SMALL_SWIN = {"embed_dim": 8, "depths": (2, 2, 2, 2), "num_heads": (1, 1, 1, 1)}
SHRUNK = {
    "swin_tiny_patch4_window7_224": SMALL_SWIN,
    "swinv2_tiny_window8_256": SMALL_SWIN,
    "vit_small_patch14_dinov2": {"embed_dim": 12, "depth": 5},
    "vit_small_patch14_reg4_dinov2": {"embed_dim": 12, "depth": 5},
    "beit_base_patch16_224": {"embed_dim": 12, "depth": 3},
    "convnext_atto": {"dims": (4, 4, 4, 4)},
}


@pytest.fixture(autouse=True)
def _shrunk_models(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options | SHRUNK.get(name, {})))


def backbone(name, *options, pretrained=False):
    config = resolve("custom/hlnet.yaml", ["MODEL.BACKBONE.CONV_BODY", f"timm/{name}", *options])
    return build_backbone(config, pretrained)


def standardised(cells):
    return F.layer_norm(cells, cells.shape[-1:])


@pytest.mark.parametrize(
    ("name", "stride", "offset"),
    [
        ("vit_small_patch14_dinov2", 14, 6.5),
        ("vit_small_patch14_reg4_dinov2", 14, 6.5),
        ("test_vit", 16, 7.5),
        ("swin_tiny_patch4_window7_224", 16, 0),
        ("swinv2_tiny_window8_256", 16, 0),
        ("convnext_atto", 16, 0),
    ],
)
def test_any_size_gives_a_cell_for_each_stride(name, stride, offset):
    model = backbone(name)
    assert (model.scales, model.offset, stride % model.size_multiple) == ((1 / stride,), offset, 0)
    for rows, columns in ((3, 5), (9, 2)):
        (features,) = model(torch.rand(1, 3, rows * stride, columns * stride))
        assert features.shape == (1, model.out_channels, rows, columns)


@pytest.mark.parametrize("fast", [False, True])
def test_a_vit_gives_its_last_block_after_the_final_norm(fast):
    model, image = backbone("vit_small_patch14_dinov2"), torch.rand(1, 3, 42, 70)
    for parameter in model.body.parameters():  # New blocks hardly change their input, and a new norm is a plain one.
        parameter.normal_(std=0.3)
    whole = timm.create_model("vit_small_patch14_dinov2", dynamic_img_size=True).eval()
    whole.load_state_dict(model.body.model.state_dict())
    tokens = whole.forward_features((image - model.mean) / model.std)[0, 1:]
    with fast_routes(fast):
        torch.testing.assert_close(model(image)[0][0].flatten(1).T, standardised(tokens), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "size"), [("swin_tiny_patch4_window7_224", 224), ("test_vit", 160)])
def test_at_its_own_size_a_stage_or_block_is_timms_plain_one(name, size):
    model, image = backbone(name, "MODEL.BACKBONE.VIT_BLOCK", 3), torch.rand(1, 3, size, size)
    plain = timm.create_model(name, features_only=True, out_indices=(2,)).eval()
    plain.load_state_dict(model.body.state_dict())
    (cells,) = plain((image - model.mean) / model.std)
    expected = standardised(cells.permute(0, 2, 3, 1) if name == "test_vit" else cells)
    torch.testing.assert_close(model(image)[0].permute(0, 2, 3, 1), expected)
    assert model.offset == 0


def test_each_error_names_its_cause(monkeypatch):
    with pytest.raises(UserError, match="no model resnet_18.*resnet18"):
        backbone("resnet_18")
    with pytest.raises(UserError, match="tag"):
        backbone("resnet18.no_such_tag")
    with pytest.raises(UserError, match=r"STRIDE must be one of \[16\]"):
        backbone("test_vit", "MODEL.BACKBONE.STRIDE", 8)
    with pytest.raises(UserError, match="VIT_BLOCK must be at most 6"):
        backbone("test_vit", "MODEL.BACKBONE.VIT_BLOCK", 7)
    with pytest.raises(UserError, match=r"made for images of \[224, 224\]"):
        backbone("beit_base_patch16_224")(torch.rand(1, 3, 32, 48))

    create = timm.create_model

    def offline(name, pretrained=False, **options):
        if pretrained:
            raise ConnectionError("no route")
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(UserError, match="huggingface.co: no route"):
        backbone("test_vit", pretrained=True)


@given(st.integers(7, 40), st.integers(14, 30), st.booleans())
def test_a_box_pools_what_lies_at_its_centre(left, width, fast):
    """Each cell holds the pixel on which it is centred, so the mean over a box is the box's centre."""
    centres = (torch.arange(8.0) * 14 + 6.5).expand(1, 8, 8)
    box = torch.tensor([[left, 20.0, left + width, 60.0]])
    with fast_routes(fast):
        pyramid = Maps([[centres], [centres]], [1 / 14], offset=6.5).select([1]).pyramid
        for pooled in (pyramid, pyramid.map(lambda cells: cells + 0)):
            assert pooled.pool(box, torch.tensor([0]), 1, 2).item() == pytest.approx(left + width / 2, abs=1e-3)

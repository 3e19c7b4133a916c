"""The fast routes against the plain ones."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from sgg_plugins.models.cpu_routes import LookUpTable, linear, use_fast_linear_layers
from sgg_plugins.models.pooling import FeaturePyramid, StackedMaps
from sgg_plugins.models.routes import fast_routes
from tests.models import scenes


def operators(function, *inputs):
    with torch.profiler.profile() as profile:
        function(*inputs)
    return {event.name for event in profile.events()}


@pytest.mark.parametrize("rows", [5, 1200])
def test_the_route_for_large_layers_equals_linear(rows):
    shapes = (rows, 1024), (1100, 1024), (1100,)
    inputs = [torch.randn(shape, dtype=torch.float32, requires_grad=True) for shape in shapes]
    ours, plain = (function(*inputs) for function in (linear, F.linear))
    assert_close(ours, plain, rtol=1e-4, atol=1e-3)
    assert_close(*(torch.autograd.grad((y / 100).sin().sum(), inputs) for y in (ours, plain)), rtol=1e-3, atol=5e-3)


def test_fast_layers_follow_the_switch_when_they_are_called():
    layer, x = nn.Linear(1024, 1024).float(), torch.randn(64, 1024).float()
    with fast_routes(False):
        use_fast_linear_layers(layer)
        assert "aten::addmm" in operators(layer, x)
    assert "aten::addmm" not in operators(layer, x)


def test_a_subclass_of_linear_keeps_its_own_forward():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layer, x = Doubled(2, 2), torch.randn(3, 2)
    before = layer(x)
    use_fast_linear_layers(layer)
    assert_close(layer(x), before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_fast_model_uses_its_own_weights(duplicate):
    model, x = nn.Sequential(nn.Linear(2, 2, bias=False)), torch.randn(3, 2)
    use_fast_linear_layers(model)
    twin = duplicate(model)
    nn.init.zeros_(twin[0].weight)
    assert model(x).all() and not twin(x).any()


def test_the_switch_chooses_the_pooling():
    for enabled, kind in ((True, LookUpTable), (False, StackedMaps)):
        with fast_routes(enabled):
            assert isinstance(FeaturePyramid.from_maps([[torch.ones(1, 2, 2)]], [1]).maps, kind)


@pytest.mark.parametrize("build", [scenes.hlnet, scenes.kwgnn])
@pytest.mark.parametrize("counts", [(5, 0, 4), (1,), (0,)])
def test_on_and_off_give_the_same_logits_and_gradients(build, counts):
    model, regions, images = build(), scenes.encoder(), [scenes.image(count) for count in counts]
    boxes, probabilities, maps = images[0]
    images[0] = boxes, probabilities, [level[:, :-2] for level in maps]  # an image of another size
    targets = scenes.targets(scenes.objects(images, None).graph)
    parameters = [*model.parameters(), *regions.parameters()]
    results = []
    for enabled in (True, False):
        with fast_routes(enabled):
            output = model(scenes.objects(images, regions), targets)
            gradients = torch.autograd.grad(scenes.total_loss(output, targets), parameters, materialize_grads=True)
        results.append((output.object_logits, output.pair_logits, gradients))
    assert_close(*results)

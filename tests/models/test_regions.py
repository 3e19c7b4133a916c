"""Pooling, masks and distinct unions."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import roi_align

from sgg_plugins.models import boxes as box_ops
from sgg_plugins.models.graph import Graph
from sgg_plugins.models.layers import linear
from sgg_plugins.models.pooling import FeaturePyramid
from tests.models import scenes

SCALES = (1 / 4, 1 / 8, 1 / 16, 1 / 32)


@given(seed=st.integers(0, 999), size=st.integers(1, 7), samples=st.integers(1, 3))
def test_pooling_equals_torchvision_also_over_the_edge_and_for_points(seed, size, samples):
    torch.manual_seed(seed)
    maps = [[torch.randn(2, int(side * scale), int(320 * scale)) for scale in SCALES] for side in (256, 384)]
    boxes, image = scenes.random_boxes(6) - 40, torch.randint(2, (6,))
    boxes[0, 2:] = boxes[0, :2]
    expected = [
        torch.cat([roi_align(level[None], [box[None]], size, s, samples) for level, s in zip(maps[i], SCALES)], 1)
        for box, i in zip(boxes, image)
    ]
    pooled = FeaturePyramid.from_maps(maps, SCALES).pool(boxes, image, size, samples, all_levels=True)
    assert_close(pooled, torch.cat(expected))


@pytest.mark.parametrize(("side", "level"), [(10, 0), (111, 0), (112, 1), (224, 2), (447, 2), (448, 3), (2000, 3)])
def test_a_box_is_pooled_from_its_fpn_level(side, level):
    pyramid = FeaturePyramid.from_maps([[torch.full((1, 600, 600), float(i)) for i in range(4)]], SCALES)
    pooled = pyramid.pool(torch.tensor([[0.0, 0, side - 1, side - 1]]), torch.tensor([0]), 1, 1)
    assert pooled.item() == pytest.approx(level)


def test_a_nan_box_does_not_crash_the_process():
    pyramid = FeaturePyramid.from_maps([[torch.ones(1, 8, 8)]], [1 / 4])
    assert pyramid.pool(torch.full((1, 4), torch.nan), torch.tensor([0]), 2, 2).shape == (1, 1, 2, 2)


@given(seed=st.integers(0, 999), counts=st.lists(st.integers(0, 7), min_size=1, max_size=3))
def test_distinct_unions_are_exactly_the_distinct_ones(seed, counts):
    torch.manual_seed(seed)
    graph, boxes = Graph(counts, scenes.CPU), (scenes.random_boxes(sum(counts)) / 60).round()  # many equal coordinates
    unions, image, inverse = box_ops.distinct_unions(boxes, graph, graph.subject, graph.object)
    assert_close(unions[inverse], box_ops.union(*graph.ends(boxes, boxes)))
    assert_close(image[inverse], graph.image[graph.subject])
    assert len({(i, *box) for i, box in zip(image.tolist(), unions.tolist())}) == len(unions)


def test_masks_have_fractional_coverage():
    first, second = scenes.random_boxes(2)
    assert_close(box_ops.pair_masks(first[None], second[None], 14), scenes.literal_masks(first, second))


def test_pair_geometry_is_finite_for_boxes_of_one_pixel():
    points = torch.tensor([[3.0, 3, 3, 3], [900, 500, 900, 500]])
    geometry = box_ops.pair_geometry(points, points.flip(0), torch.tensor([[1000.0, 600]]))
    assert geometry.shape == (2, box_ops.PAIR_GEOMETRY_DIM) and geometry.abs().max() < 20


@pytest.mark.parametrize("rows", [5, 1200])
def test_the_route_for_large_layers_equals_linear(rows):
    inputs = [
        torch.randn(shape, dtype=torch.float32, requires_grad=True) for shape in ((rows, 1024), (1100, 1024), (1100,))
    ]
    ours, plain = (function(*inputs) for function in (linear, F.linear))
    assert_close(ours, plain, rtol=1e-4, atol=1e-3)
    assert_close(*(torch.autograd.grad((y / 100).sin().sum(), inputs) for y in (ours, plain)), rtol=1e-3, atol=5e-3)

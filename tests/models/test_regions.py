"""Pooling, masks and distinct unions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import roi_align

from sgg_plugins.models import boxes as box_ops
from sgg_plugins.models.graph import Graph
from sgg_plugins.models.pooling import FeaturePyramid
from sgg_plugins.models.routes import fast_routes
from tests.models import scenes

SCALES = (1 / 4, 1 / 8, 1 / 16, 1 / 32)


@pytest.fixture(params=[True, False], ids=["fast", "plain"])
def either_route(request):
    with fast_routes(request.param):
        yield


@pytest.mark.usefixtures("either_route")
@given(seed=st.integers(0, 999), size=st.integers(1, 7), samples=st.integers(1, 3))
def test_pooling_equals_torchvision_also_over_the_edge_and_for_points(seed, size, samples):
    torch.manual_seed(seed)
    maps = [[torch.randn(2, int(side * scale), int(320 * scale)) for scale in SCALES] for side in (256, 384, 256)]
    boxes, image = scenes.random_boxes(6) - 40, torch.randint(3, (6,))
    boxes[0, 2:] = boxes[0, :2]
    expected = [
        torch.cat([roi_align(level[None], [box[None]], size, s, samples) for level, s in zip(maps[i], SCALES)], 1)
        for box, i in zip(boxes, image)
    ]
    pooled = FeaturePyramid.from_maps(maps, SCALES).pool(boxes, image, size, samples, all_levels=True)
    assert_close(pooled, torch.cat(expected))


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize(("side", "level"), [(10, 0), (111, 0), (112, 1), (224, 2), (447, 2), (448, 3), (2000, 3)])
def test_a_box_is_pooled_from_its_fpn_level(side, level):
    pyramid = FeaturePyramid.from_maps([[torch.full((1, 600, 600), float(i)) for i in range(4)]], SCALES)
    pooled = pyramid.pool(torch.tensor([[0.0, 0, side - 1, side - 1]]), torch.tensor([0]), 1, 1)
    assert pooled.item() == pytest.approx(level)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_box_that_is_not_finite_does_not_crash_the_process(value):
    pyramid = FeaturePyramid.from_maps([[torch.ones(1, 8, 8), torch.ones(1, 4, 4)]], [1 / 4, 1 / 8])
    boxes = torch.tensor([[value] * 4, [1, 1, value, 9], [value, 1, 9, 9], [1, 1, 9, 9]])
    pooled = pyramid.pool(boxes, torch.zeros(4, dtype=torch.long), 2, 2)
    assert pooled.isfinite().all() and pooled[0].eq(0).all() and pooled[3].eq(1).all()


@given(seed=st.integers(0, 999), counts=st.lists(st.integers(0, 7), min_size=1, max_size=3))
def test_distinct_unions_are_exactly_the_distinct_ones(seed, counts):
    torch.manual_seed(seed)
    graph, boxes = Graph(counts, scenes.CPU), (scenes.random_boxes(sum(counts)) / 60).round()  # many equal coordinates
    unions, image, inverse = box_ops.distinct_unions(boxes, graph, graph.subject, graph.object)
    both = boxes[graph.pairs]
    assert_close(unions[inverse], torch.cat([both.amin(1)[:, :2], both.amax(1)[:, 2:]], 1))
    assert_close(image[inverse], graph.image[graph.subject])
    assert len({(i, *box) for i, box in zip(image.tolist(), unions.tolist())}) == len(unions)


def test_masks_have_fractional_coverage():
    first, second = scenes.random_boxes(2)
    assert_close(box_ops.pair_masks(torch.stack([first, second])[None], 14), scenes.literal_masks(first, second))


def test_pair_geometry_is_finite_for_boxes_of_one_pixel():
    points = torch.tensor([[3.0, 3, 3, 3], [900, 500, 900, 500]])
    geometry = box_ops.pair_geometry(torch.stack([points, points.flip(0)]), torch.tensor([[1000.0, 600]]))
    assert geometry.shape == (2, box_ops.PAIR_GEOMETRY_DIM) and geometry.abs().max() < 20

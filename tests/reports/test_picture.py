from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageColor

from sgg_plugins.reports import picture
from sgg_plugins.structures import Prediction
from tests.evaluation import noisy

BOXES = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]]


def colours(mode, relations, pairs, top):
    """Which of the three kinds of arrow are drawn. Headings, which name all three, are left out."""
    guess = noisy.prediction(BOXES, [1, 1, 1], pairs, [[0, 1, 0]] * len(pairs))
    scene = noisy.scene(BOXES, [1, 1, 1], relations)
    picture.draw_against_truth(None, scene, guess, noisy.vocabulary(2, 3), mode, top, Path("a.png"))
    with Image.open("a.png") as image:
        found = {colour for _, colour in image.crop((0, 36, *image.size)).getcolors(2**24)}
    return {kind for kind in ("HIT", "MISS", "EXTRA") if ImageColor.getrgb(getattr(picture, kind)) in found}


@pytest.mark.parametrize("mode", ["predcls", "sgdet"])
def test_hits_misses_and_extras_have_their_colours(mode):
    assert colours(mode, [[0, 1, 1]], [[0, 1]], 10) == {"HIT"}
    assert colours(mode, [[0, 1, 1]], [[0, 1], [1, 2]], 10) == {"HIT", "EXTRA"}
    assert colours(mode, [[0, 1, 1]], [[1, 2], [0, 1]], 1) == {"MISS", "EXTRA"}
    assert colours(mode, [[0, 1, 1], [0, 1, 2]], [[0, 1], [1, 2]], 1) == {"HIT", "MISS"}


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from(["predcls", "sgcls", "sgdet"]), st.booleans())
def test_crowded_and_empty_graphs_are_drawn(seed, mode, empty):
    split, (prediction,) = noisy.example(seed, mode, images=1)
    prediction = Prediction.empty("image0", 6) if empty else prediction
    photo = Image.new("RGB", (100, 100), (255, 255, 0))
    picture.draw_against_truth(photo, split.scenes[0], prediction, split.vocabulary, mode, 20, Path("a.png"))
    with Image.open("a.png") as image:
        assert (np.asarray(image) == (255, 255, 0)).all(2).mean() > 0.05

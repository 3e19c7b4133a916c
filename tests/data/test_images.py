from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

from sgg_plugins import UserError
from sgg_plugins.data import images
from tests.evaluation import noisy

GREY = np.add.outer(np.arange(24) * 2, np.arange(40) * 5).astype(np.uint8)


def turned(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(GREY).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def in_mode(mode):
    return lambda path: Image.fromarray(GREY).convert("RGB").convert(mode).save(path)


WRITERS = {
    "a.jpg": turned,
    "a.png": turned,
    "a.tif": turned,
    "a.JPG": in_mode("L"),
    "a.jpeg": in_mode("CMYK"),
    "a.PNG": in_mode("RGBA"),
    "a.b.png": lambda path: Image.fromarray(GREY.astype(np.uint16) * 257).save(path),
}


def scene(path, size=(40, 24)):
    return replace(noisy.scene([], [], []), path=path, size=size)


@pytest.mark.parametrize("name", WRITERS)
def test_any_image_is_the_same_as_a_clean_one(tmp_path, name):
    WRITERS[name](tmp_path / name)
    folder = images.ImageFolder(tmp_path)
    assert folder.find(name) == folder.find(name.rpartition(".")[0]) == tmp_path / name
    assert images.image_problem(scene(tmp_path / name)) is None
    assert np.abs(np.asarray(images.load_image(scene(tmp_path / name)), int) - GREY[..., None]).max() <= 6


def test_problems_are_named(tmp_path, monkeypatch):
    turned(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_text("<html>Not found</html>")
    assert "after EXIF rotation" in images.image_problem(scene(tmp_path / "a.jpg", (24, 40)))
    assert "Cannot read" in images.image_problem(scene(tmp_path / "b.jpg"))
    assert "is missing" in images.image_problem(scene(tmp_path / "c.jpg"))
    Image.new("L", (5000, 2)).save(tmp_path / "strip.png")
    assert "100 times as long" in images.image_problem(scene(tmp_path / "strip.png"))
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(UserError, match="megapixels"):
        images.load_image(scene(tmp_path / "a.jpg"))

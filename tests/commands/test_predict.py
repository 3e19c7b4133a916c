import json
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

from sgg_plugins import SceneGraphGenerator, Triplet, UserError
from sgg_plugins.data import layout
from sgg_plugins.reports import fonts, picture
from tests import support


def lines(folder):
    return [json.loads(line) for line in Path(folder, "predictions.jsonl").read_text().splitlines()]


def test_predict_repeats_the_test_run_and_skips_what_is_no_image(shapes, trained, tmp_path, capsys):
    photos = tmp_path / "photos"
    photos.mkdir()
    for path in (shapes / "images").glob("test_*"):
        shutil.copy(path, photos / f"{path.stem}.JPG")
    (photos / "notes.txt").write_text("not an image")
    assert (
        support.cli("predict", trained, photos, "--boxes", layout.annotation_file(shapes, "test"), "--output", "out")
        == 0
    )
    assert "notes.txt" in capsys.readouterr().out
    for predicted, tested in zip(lines("out"), lines(trained), strict=True):
        assert (predicted["img_fn"], predicted["pairs"]) == (tested["img_fn"], tested["pairs"])
        assert np.allclose(predicted["rel_scores"], tested["rel_scores"], atol=1e-5)
    assert len(list(Path("out").glob("*.graph.jpg"))) == 7
    assert "test_0001\n  no relation" in Path("out/triplets.txt").read_text()


def test_from_python_a_larger_copy_gives_the_same_graph_in_its_own_pixels(shapes, trained):
    record, generator = support.read_records(shapes, "test")[0], SceneGraphGenerator(trained)
    Image.open(shapes / "images" / "test_0000.jpg").resize((1920, 1920), Image.Resampling.NEAREST).save("large.png")
    plain = generator(shapes / "images" / "test_0000.jpg", record["bbox"], record["det_labels"])
    large = generator("large.png", plain.boxes * 10, plain.labels)
    assert np.array_equal(large.boxes, plain.boxes * 10)
    assert [t.score for t in large.triplets(5)] == pytest.approx([t.score for t in plain.triplets(5)], abs=0.01)
    with pytest.raises(UserError, match="takes boxes and labels"):
        generator("large.png")


def test_mistakes_are_named(shapes, trained, error):
    image, boxes = shapes / "images" / "test_0000.jpg", layout.annotation_file(shapes, "test")
    assert "Pass --boxes" in error("predict", trained, image, "--output", "out")
    assert "No img_fn" in error(
        "predict", trained, image, "--boxes", layout.annotation_file(shapes, "val"), "--output", "out"
    )
    assert "no image or folder" in error("predict", trained, "nowhere", "--output", "out")
    assert "would be overwritten" in error("predict", trained, image, "--boxes", boxes, "--output", trained)
    Image.new("RGB", (50, 50)).save("test_0000.png")
    assert "img_size is [192, 192]" in error("predict", trained, "test_0000.png", "--boxes", boxes, "--output", "out")
    assert "fits both" in error("predict", trained, image, "test_0000.png", "--boxes", boxes, "--output", "out")


def test_no_label_covers_another_among_thirty_objects(monkeypatch):
    rng, written = np.random.default_rng(0), {}
    corners = rng.uniform(100, 400, (30, 2))
    triplets = [Triplet("", "in front of", "", 1, 2 * i, 2 * i + 1) for i in range(10)]
    monkeypatch.setattr(picture._Labels, "write", lambda self, text, at, *_: written.setdefault(self, []).append(at))
    picture.draw_scene_graph(
        Image.new("RGB", (640, 480)),
        np.hstack([corners, corners + 40]),
        ["$büch<er"] * 30,
        triplets,
        range(30),
        Path("a.png"),
    )
    for rectangles in map(np.array, written.values()):
        shared = np.minimum(rectangles[:, None, 2:], rectangles[:, 2:]) - np.maximum(
            rectangles[:, None, :2], rectangles[:, :2]
        )
        assert len(rectangles) == (shared > 0).all(2).sum() == 30


def test_a_label_gets_an_installed_font_that_has_its_letters(monkeypatch):
    stix = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "STIXGeneral.ttf"))
    Path("broken.ttf").write_text("not a font")
    monkeypatch.setattr(fonts, "_installed", lambda: ["broken.ttf", stix])
    assert fonts.font_for("の 1", 20).getname()[0] == "STIXGeneral"
    assert fonts.font_for("Tür 1", 20).getname()[0] == fonts.font_for("杯 1", 20).getname()[0] == "DejaVu Sans"

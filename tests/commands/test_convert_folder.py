"""What `convert` does to a data set's folder, whatever the format."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from sgg_plugins.data import layout
from sgg_plugins.data.images import image_problem, load_image
from tests import support
from tests.commands import native
from tests.commands.native import coco, command, convert, made_up, photos, read_back

GRAPHS = made_up()


def state(root="out"):
    files = [path for path in Path(root).rglob("*") if not path.is_dir()]
    return {path.relative_to(root): path.readlink() if path.is_symlink() else path.read_bytes() for path in files}


def scenes(split="test"):
    return layout.read_split(Path("out"), split).scenes


def is_red(scene):
    return load_image(scene).getpixel((0, 0))[0] > 200


def test_splits_with_different_ids_share_one_vocabulary():
    others = made_up(1, prefix="2")
    convert("coco", coco(GRAPHS, seed=1), split="train")
    convert("coco", coco(others, seed=2))
    assert (read_back("train"), read_back("test")) == (GRAPHS, others)


def test_splits_that_are_converted_at_once_share_one_vocabulary_too():
    truths = {split: made_up(seed, count=200, prefix=split) for seed, split in enumerate(["train", "val", "test"])}
    commands = [
        [
            "convert",
            "coco",
            "--annotations",
            native.save(split, coco(graphs, split)),
            "--split",
            split,
            "--output",
            "out",
        ]
        for split, graphs in truths.items()
    ]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda arguments: support.cli(*arguments), commands)) == [0, 0, 0]
    assert {split: read_back(split) for split in truths} == truths


def test_validation_is_cut_by_seed_whatever_the_order():
    graphs = made_up(count=20)
    held_out = []
    for output, order, seed in [("a", graphs, 0), ("b", graphs[::-1], 0), ("c", graphs, 1)]:
        convert("gqa", native.gqa(order), "--val-fraction", 0.25, "--seed", seed, split="train", output=output)
        assert sorted(read_back("train", output) + read_back("val", output)) == graphs
        held_out.append(sorted(read_back("val", output)))
    assert len(held_out[0]) == 5
    assert held_out[0] == held_out[1] != held_out[2]


def test_converting_again_changes_nothing_or_everything(error):
    convert("coco", coco(GRAPHS), "--images", photos(GRAPHS))
    before = state()
    convert("coco", coco(GRAPHS), "--images", "photos")
    assert "--overwrite" in error(*command("coco", coco(GRAPHS[:2]), "--images", "photos"))
    assert "the picture of 1000" in error(*command("coco", coco(GRAPHS), "--images", photos(GRAPHS, "blue", "blue")))
    assert state() == before

    for output in ("out", "fresh"):
        convert("gqa", native.gqa(GRAPHS[:2]), "--images", "blue", "--overwrite", output=output)
    assert state() == state("fresh")


def test_overwriting_keeps_other_splits_links_and_the_users_files():
    convert("coco", coco(GRAPHS[:2]), "--images", photos(GRAPHS), split="val")
    photos(GRAPHS[2:3], "out/images")
    convert("coco", coco(GRAPHS), "--images", "photos")
    convert("coco", coco(GRAPHS[:1]), "--images", "photos", "--overwrite")
    assert sorted(path.stem for path in Path("out/images").iterdir()) == ["1000", "1001", "1002"]


def test_converting_again_mends_links_to_photos_that_moved():
    for split in ("val", "test"):
        convert("coco", coco(GRAPHS), "--images", photos(GRAPHS), split=split)
    shutil.move("photos", "moved")
    assert "which is gone" in image_problem(scenes()[0])
    convert("coco", coco(GRAPHS), "--images", "moved")
    assert not any(map(image_problem, scenes("val") + scenes("test")))


def test_two_splits_may_have_different_pictures_of_one_name(capsys):
    convert("coco", coco(GRAPHS), "--images", photos(GRAPHS), split="train")
    photos(GRAPHS[:1], "others")
    for _ in range(2):
        convert("coco", coco(GRAPHS), "--images", photos(GRAPHS[1:], "others", "blue"))
    assert [scene.name for scene in scenes()] == ["1000", "test/1001", "test/1002", "test/1003"]
    assert [is_red(scene) for scene in scenes("train") + scenes()] == [True] * 5 + [False] * 3
    assert "1 images of test are also in train" in capsys.readouterr().out


def test_each_entry_gets_its_own_picture_however_the_files_are_named():
    content = coco(made_up(count=6))
    files = ["cat.jpg", "cat.png", "cat.png", "day 1/cat.jpg", "C:\\Users\\me\\dog.JPG", "../up.gif"]
    stored = ["cat.jpg", "cat.png", "cat.png", "day 1/cat.jpg", "dog.JPG", "up.png"]
    Path("photos/day 1").mkdir(parents=True)
    for image, file, place in zip(content["images"], files, stored):
        image["file_name"] = file
        Image.new("RGB", native.SIZE).save(Path("photos", place))
    convert("coco", content, "--images", "photos")
    assert [scene.path.resolve() for scene in scenes()] == [Path("photos", place).resolve() for place in stored]


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(("function", "successes"), [("fsync", 0), ("fsync", 2), ("symlink", 2)])
def test_a_failure_leaves_the_data_as_it_was(monkeypatch, capsys, failure, function, successes):
    convert("coco", coco(GRAPHS), "--images", photos(GRAPHS), split="train")
    before = state()
    others = made_up(1, count=6)[1:]
    photos(others, "others", "blue")
    real = getattr(os, function)
    calls = []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == successes + 1:
            raise failure
        return real(*arguments)

    monkeypatch.setattr(os, function, failing)
    options = ["--images", "others", "--val-fraction", 0.4, "--overwrite"]
    assert support.cli(*command("coco", coco(others, seed=1), *options, split="train")) != 0
    assert state() == before
    if isinstance(failure, OSError):
        assert "Cannot write to out: No space left on device" in capsys.readouterr().err


def test_missing_photos_are_skipped_only_when_asked(error, capsys):
    assert "lacks the images 1003.jpg" in error(*command("coco", coco(GRAPHS), "--images", photos(GRAPHS[:3])))
    convert("coco", coco(GRAPHS), "--images", "photos", "--skip-missing")
    assert read_back() == GRAPHS[:3]
    assert "Skipped 1 images" in capsys.readouterr().out


def test_boxes_follow_a_scaled_photo_but_not_a_cropped_one(error):
    assert "another shape" in error(*command("coco", coco(GRAPHS), "--images", photos(GRAPHS, size=(64, 64))))
    convert("coco", coco(GRAPHS), "--images", photos(GRAPHS, size=(128, 96)))
    assert (scenes()[0].boxes / 2).tolist() == GRAPHS[0].boxes


@pytest.mark.parametrize(
    ("name", "stored_size", "orientation", "verbatim"),
    [
        ("coco", (64, 48), 6, True),
        ("coco", (48, 64), 6, False),
        ("coco", (64, 48), 3, False),
        ("gqa", (64, 48), 3, True),
        ("vrd", (48, 64), 6, False),
    ],
)
def test_the_size_or_else_the_format_says_whether_a_photo_is_turned(name, stored_size, orientation, verbatim):
    graph = native.Truth("1", [[0, 0, 60, 40], [5, 5, 9, 9]], ["cup", "cat"], [(0, 1, "on")])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("RGB", stored_size).save("1.jpg", exif=exif)
    convert(name, native.FORMATS[name]([graph]), "--images", ".")
    assert (scenes()[0].verbatim, load_image(scenes()[0]).size, read_back()) == (verbatim, native.SIZE, [graph])

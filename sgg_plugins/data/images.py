"""Finding and decoding image files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sgg_plugins.errors import UserError
from sgg_plugins.structures import Scene

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif")
MAX_PIXELS, MAX_ASPECT = 150_000_000, 100


def is_image(path: Path) -> bool:
    """By its name. Hidden files, such as the ._ twins that macOS leaves, are not."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


class ImageFolder:
    """Finds a record's image whatever its extension, listing each folder once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, dict[str, Path]] = {}

    def find(self, name: str) -> Path:
        """The file called `name`, with or without its extension; else where it is expected."""
        expected = self.root / name
        folder = expected.parent
        if folder not in self._listings:
            files = [path for path in folder.iterdir() if is_image(path)] if folder.is_dir() else []
            files.sort(key=lambda path: (SUFFIXES.index(path.suffix.lower()), path.suffix != ".jpg"), reverse=True)
            self._listings[folder] = {path.stem: path for path in files} | {path.name: path for path in files}
        return self._listings[folder].get(expected.name, expected if is_image(expected) else self.root / f"{name}.jpg")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"{path} has more than {MAX_PIXELS // 10**6} megapixels. Scale it down."
    try:
        with path.open("rb") as file, Image.open(file) as image:  # Given a path, Pillow garbles turned TIFFs.
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            if max(image.size) > MAX_ASPECT * min(image.size):
                raise UserError(f"{path} is over {MAX_ASPECT} times as long as it is wide. Crop it.")
            yield image
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except FileNotFoundError:
        raise UserError(f"The image {path} is missing.") from None
    except Image.UnidentifiedImageError:
        raise UserError(f"Cannot read the image {path}: it is in no known format. Replace or remove it.") from None
    except OSError as error:
        raise UserError(f"Cannot read the image {path}: {error}. Replace or remove it.") from None


def upright_size(path: Path) -> tuple[int, int]:
    """Width and height after EXIF rotation, from the header alone."""
    with _opened(path) as image:
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size  # Pillow already turns a TIFF's size.


def load_image(scene: Scene) -> Image.Image:
    """The picture as 8-bit RGB, the way up that a viewer shows it."""
    with _opened(scene.path) as stored:
        image = stored if scene.verbatim else ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip instead of scaling
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB")


def image_problem(scene: Scene) -> str | None:
    """What is wrong with a record's image, if anything."""
    if scene.verbatim:
        return None if scene.path.is_file() else f"The image {scene.path} is missing."
    try:
        size = upright_size(scene.path)
    except UserError as error:
        return str(error)
    if size == scene.size:
        return None
    hint = "Give [width, height] after EXIF rotation" if size == scene.size[::-1] else "Give the image's own size"
    return f"img_size is {list(scene.size)}, but {scene.path} is {list(size)}. {hint}, and boxes in that frame."

"""Replacing the files of a report, and no others."""

import hashlib
from itertools import count
from pathlib import Path

from sgg_plugins.files import atomic_write, read_json, write_json

Digests = dict[str, list[str]]  # for each file, the contents that we may have left in it


def replace_files(folder: Path, files: dict[str, bytes], command: str) -> None:
    """Write `files`, and remove those of the command's earlier output that are not among them.

    A hidden list says what the command wrote. A file that is not on it, or was edited since, is the user's: it stays,
    under another name if its own is needed.
    """
    listing = folder / f".{command}-files.json"
    earlier: Digests = read_json(listing) if listing.is_file() else {}
    new = {name: [_digest(content)] for name, content in files.items()}
    either = {name: earlier.get(name, []) + new.get(name, []) for name in earlier | new}
    write_json(listing, either)  # so that an interruption leaves no file of ours unlisted

    for name, digests in either.items():
        path = folder / name
        if not path.exists():
            continue
        ours = path.is_file() and _digest(path.read_bytes()) in digests
        if ours and name not in files and ".." not in Path(name).parts and path.is_relative_to(folder):
            path.unlink()
        elif not ours and name in files:
            _keep_aside(path, command)
    for name, content in files.items():
        with atomic_write(folder / name) as file:
            file.write(content)
    write_json(listing, new)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _keep_aside(path: Path, command: str) -> None:
    names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
    aside = path.rename(next(name for name in names if not name.exists()))
    print(f"{path} is not as {command} last wrote it, so it is kept as {aside.name}.")

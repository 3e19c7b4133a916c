"""Starting values for class embeddings. Nothing here downloads."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from sgg_plugins.errors import UserError
from sgg_plugins.files import read_text


def glove_file(folder: str, dim: int) -> Path:
    """The text file, or the host's .pt copy of it where only that exists."""
    text = Path(folder).expanduser() / f"glove.6B.{dim}d.txt"
    cached = text.with_suffix(".pt")
    if text.is_file() or cached.is_file():
        return text if text.is_file() else cached
    raise UserError(
        f"The word vectors {text.absolute()} are missing. Unpack glove.6B.zip there or set GLOVE_DIR (see INSTALL.md), "
        "or do without them: MODEL.ROI_RELATION_HEAD.WORD_VECTORS learned."
    )


def word_vectors(names: Sequence[str], dim: int, glove_dir: str | None) -> Tensor:
    """[len(names), dim], by the host's rule: the name's vector, else its longest word's, else a random one."""
    vectors = torch.randn(len(names), dim)
    if glove_dir is not None:
        spellings = [(name, name.lower(), max(name.lower().split(" "), key=len)) for name in names]
        known = _look_up(glove_file(glove_dir, dim), dim, frozenset(word for words in spellings for word in words))
        for row, words in zip(vectors, spellings):
            row.copy_(next((known[word] for word in words if word in known), row))
    return vectors


@lru_cache(maxsize=4)
def _look_up(path: Path, dim: int, words: frozenset[str]) -> dict[str, Tensor]:
    try:
        if path.suffix == ".pt":
            index, table, _ = torch.load(path, map_location="cpu", weights_only=True)
            return {word: table[index[word]].clone().view(dim) for word in words & index.keys()}
        lines = (line.partition(" ") for line in read_text(path).split("\n"))
        return {w: torch.tensor([float(x) for x in rest.split()]).view(dim) for w, _, rest in lines if w in words and w}
    except (ValueError, RuntimeError, EOFError):
        raise UserError(f"{path} is damaged, or its vectors do not have {dim} numbers. Unpack it again.") from None

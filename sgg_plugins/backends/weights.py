"""Reading weight files safely, and loading them whole or not at all."""

import logging
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sgg_plugins.errors import UserError, some

# The state of the host's plateau scheduler holds its logger, which is pickled by name.
torch.serialization.add_safe_globals([logging.getLogger])


def read_torch_file(path: Path) -> Any:
    """Tensors and plain containers only: a file cannot run code."""
    if not path.is_file():
        raise UserError(f"The file {path} is missing.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if "GLOBAL" in str(error):
            raise UserError(f"{path} holds Python objects that could run code, so it was not loaded.") from None
    except Exception:  # A cut-off file fails in whichever way its last bytes suggest.
        pass
    raise UserError(f"{path} is not a whole PyTorch file. If it is a download or a copy, fetch it again.")


def model_weights(content: Any, path: Path) -> dict[str, Tensor]:
    """The tensors of one of our checkpoints, of the host's or PySGG's, or of a bare state dict."""
    weights = content.get("model", content) if isinstance(content, dict) else None
    if not (isinstance(weights, dict) and weights and all(isinstance(value, Tensor) for value in weights.values())):
        raise UserError(f"{path} holds no model weights.")
    return {key.removeprefix("module."): value for key, value in weights.items()}


def check_weights(expected: Mapping[str, Tensor], given: Mapping[str, Tensor], source: str, remedy: str) -> None:
    reshaped = [
        f"{key} is {list(given[key].shape)} instead of {list(value.shape)}"
        for key, value in expected.items()
        if key in given and given[key].shape != value.shape
    ]
    findings = {
        "missing": [key for key in expected if key not in given],
        "unexpected": [key for key in given if key not in expected],
        "of another shape": reshaped,
    }
    if lines := [f"\n  {len(keys)} {kind}: {some(keys)}" for kind, keys in findings.items() if keys]:
        raise UserError(f"The weights in {source} do not match the model. {remedy}{''.join(lines)}")


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    check_weights(model.state_dict(), weights, source, "Use the config that they were trained with.")
    model.load_state_dict(weights)

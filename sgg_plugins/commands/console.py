"""What `train` and `test` show."""

import logging
import os
from collections.abc import Callable
from typing import Any

import torch

from sgg_plugins.engine.progress import console_handler, logging_to
from sgg_plugins.errors import UserError
from sgg_plugins.reports.scores import print_scores


def run_and_report(work: Callable[[], dict[str, Any] | None]) -> None:
    """Under torchrun only the first process speaks."""
    with logging_to(console_handler() if os.environ.get("RANK", "0") == "0" else logging.NullHandler()):
        try:
            result = work()
        except torch.cuda.OutOfMemoryError:
            raise UserError("The GPU ran out of memory. Raise SOLVER.ACCUMULATE, or set DTYPE float16.") from None
    if result:
        print_scores(result)

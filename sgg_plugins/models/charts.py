"""Help with the charts that a model's `diagnose` returns."""

import torch
from torch import Tensor

from sgg_plugins.models.interface import Chart


class TwoHistograms:
    """How a score is distributed over the cases where something holds, and over those where it does not."""

    def __init__(self, low: float, high: float, bins: int = 20) -> None:
        self.edges = torch.linspace(low, high, bins + 1, dtype=torch.float64)
        self.counts = torch.zeros(2, bins, dtype=torch.long)  # row 0: it holds

    def add(self, scores: Tensor, holds: Tensor, labelled: Tensor) -> None:
        """All three have one shape. Cases without a label or a finite score are left out."""
        usable = labelled & scores.isfinite()
        for row, cases in enumerate((usable & holds, usable & ~holds)):
            bins = torch.bucketize(scores[cases].cpu().double(), self.edges[1:-1], right=True)
            self.counts[row] += bins.bincount(minlength=self.counts.shape[1])

    def charts(self, title: str, x_label: str, holds: str, does_not_hold: str) -> list[Chart]:
        """One chart, in which each kind of case sums to 1, or none if there was no case."""
        total = int(self.counts.sum())
        bars = {}
        notes = []
        for name, counts in zip((holds, does_not_hold), self.counts):
            cases = int(counts.sum())
            if cases:
                bars[name] = (counts.double() / cases).tolist()
                notes.append(f"{name}: {cases:,} ({cases / total:.1%})")
        centres = ((self.edges[:-1] + self.edges[1:]) / 2).round(decimals=6).tolist()
        note = f"True labels. {'; '.join(notes)}."
        return [Chart(title, x_label, "share of its kind", centres, bars, note=note)] if total else []

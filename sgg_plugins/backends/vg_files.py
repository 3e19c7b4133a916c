"""Where the four parts of Visual Genome are."""

from dataclasses import dataclass
from pathlib import Path

from yacs.config import CfgNode

from sgg_plugins.backends.location import find_host


@dataclass(frozen=True)
class VisualGenomeFiles:
    images: Path
    graphs: Path
    vocabulary: Path
    image_data: Path

    @classmethod
    def under(cls, root: Path) -> "VisualGenomeFiles":
        """The files with or without attributes, in `root` or `root`/vg."""
        root = root / "vg" if (root / "vg").is_dir() else root

        def either(*names: str) -> Path:
            return next((root / name for name in names if (root / name).exists()), root / names[0])

        return cls(
            root / "VG_100K",
            either("VG-SGG-with-attri.h5", "VG-SGG.h5"),
            either("VG-SGG-dicts-with-attri.json", "VG-SGG-dicts.json"),
            root / "image_data.json",
        )

    def missing(self) -> list[Path]:
        return [path for path in vars(self).values() if not path.exists()]


def locate(cfg: CfgNode, name: str) -> VisualGenomeFiles:
    """Under DATASETS.ROOT; else where the host's catalog says; else in datasets/vg, here or in the host."""
    if cfg.DATASETS.ROOT:
        return VisualGenomeFiles.under(Path(cfg.DATASETS.ROOT).expanduser())
    candidates = [VisualGenomeFiles.under(Path("datasets/vg").absolute())]
    if host := find_host():
        from sgg_plugins.backends.host.datasets import catalogued_files

        candidates = [*catalogued_files(cfg, name), *candidates, VisualGenomeFiles.under(host / "datasets" / "vg")]
    return next((files for files in candidates if files.graphs.exists()), candidates[-1])

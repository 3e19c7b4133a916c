import pytest

import sgg_plugins
from sgg_plugins.backends.location import find_host
from tests.host import tiny


@pytest.fixture(autouse=True)
def _registered():
    sgg_plugins.register()


@pytest.fixture(scope="session")
def host():
    return find_host()


@pytest.fixture(scope="session")
def vg(shapes, tmp_path_factory):
    """Visual Genome files, a detector and word vectors in one folder."""
    root = tiny.write_visual_genome(tmp_path_factory.mktemp("vg"), shapes)
    tiny.write_detector(root / "detector.pth")
    (root / "glove.6B.8d.txt").write_text("circle 1 2 3 4 5 6 7 8\nstar 8 7 6 5 4 3 2 1\n")
    return root

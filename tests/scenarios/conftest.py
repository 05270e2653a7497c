import shutil

import pytest

from tests.conftest import CLASSES


@pytest.fixture(scope="session")
def rival_labels(tmp_path_factory, write_stripes):
    """Two domains of the same images, whose sites disagree on what two classes are called."""
    root = tmp_path_factory.mktemp("rivals")
    for seed, (domain, names) in enumerate({"east": CLASSES, "west": CLASSES[::-1]}.items()):
        for pattern, name in zip(CLASSES, names, strict=True):
            write_stripes(root / domain / name, pattern, "paper", 45, seed)
    return [f"data.path={root}", "data.holdout=null", "data.sites_per_domain=2"]


@pytest.fixture
def own_stripes(tmp_path, stripes):
    """A copy of the stripes that a test may change."""
    return shutil.copytree(stripes, tmp_path / "stripes")

import subprocess
import sys

import pytest
from pydantic import ValidationError

from fedwild.data.options import DataOptions


def test_sites_get_every_setting_but_no_path():
    options = DataOptions(path="/srv/x", ood="/srv/y", intensity_range=(0, 4095), holdout="b")
    sent = options.for_sites().model_dump_json()
    assert DataOptions.model_validate_json(sent) == DataOptions(
        intensity_range=(0, 4095), holdout="b"
    )


@pytest.mark.parametrize(
    "bad",
    [
        {"name": "../other"},
        {"name": ".."},
        {"name": "a\n"},
        {"path": ""},
        {"image_size": 100_000},
        {"val_share": 0.5, "test_share": 0.4},
        {"intensity_range": (5, 5)},
        {"partition": "attributes"},
        {"attributes": ["weather"]},
    ],
)
def test_unsound_settings_are_refused(bad):
    with pytest.raises(ValidationError):
        DataOptions(**bad)


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("fedwild.data.options", "numpy PIL"),
        ("fedwild_cli.main", "numpy PIL hydra"),
        ("server_app.launching", "numpy PIL"),
        ("fedwild.data.sites", "torch sklearn matplotlib pandas scipy openpyxl pydicom datasets"),
    ],
)
def test_imports_stay_light(modules, unwanted):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(loaded) & set(unwanted.split())

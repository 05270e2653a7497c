import ast
from importlib.metadata import version

import pytest

from fedwild import flower_internals
from fedwild.installation import APP_PACKAGES, ROOT

PUBLIC = ("flwr.app.", "flwr.clientapp.", "flwr.serverapp.", "flwr.common.log.")


def test_every_private_name_is_in_the_flower_that_it_was_read_in():
    assert version("flwr").startswith("1.39."), "Read each name's source in the new Flower."
    for module, names in flower_internals.NAMES.items():
        for name in names:
            found = getattr(flower_internals, name)
            assert name in (found.__name__, found.__name__.removeprefix(f"{module}."))
    with pytest.raises(AttributeError):
        flower_internals.unlisted  # noqa: B018


def test_no_other_file_imports_a_private_name():
    imported = set()
    for package in (*APP_PACKAGES, "fedwild_cli"):
        for path in (ROOT / package).rglob("*.py"):
            text = path.read_text()
            for node in ast.walk(ast.parse(text)) if "flwr" in text else ():
                if isinstance(node, ast.Import | ast.ImportFrom):
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    imported |= {f"{prefix}{each.name}." for each in node.names}
    of_flower = {name for name in imported if name.startswith("flwr.")}
    assert "flwr.app.Message." in of_flower
    assert not {name for name in of_flower if not name.startswith(PUBLIC)}

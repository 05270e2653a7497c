"""Findings and numbers in tables as people write them, and telling the task from the table."""

import numpy as np
import pytest
from PIL import Image

from fedwild.data.options import DataOptions
from fedwild.data.sites import simulate
from fedwild.errors import InputError
from fedwild.planning.compose import compose_config
from fedwild.tasks.recognition import reader_of
from fedwild.training.task import load_task
from server_app.launching import config_for


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("tabled")
    for index in range(60):
        pixels = np.random.default_rng(index).integers(256, size=(8, 8), dtype=np.uint8)
        Image.fromarray(pixels).save(root / f"{index}.png")
    return root


@pytest.fixture
def table(folder, request):
    def write(header, *rows, separator=","):
        lines = [
            f"path{separator}{header}",
            *(f"{n}.png{separator}{r}" for n, r in enumerate(rows)),
        ]
        (file := folder / f"{abs(hash(request.node.nodeid))}.csv").write_text("\n".join(lines))
        return file

    return write


def details(task, file, **settings):
    [domain] = (
        reader_of(task).list_as_set(file, DataOptions(**settings), file.parent).domains.values()
    )
    return [entry.details for entry in domain.entries]


@pytest.mark.parametrize(
    ("both", "none"),
    [
        ("mass|edema", "No Finding"),
        ("mass; edema", "none"),
        ('"edema, mass"', "no findings"),
        ("\"['mass', 'edema']\"", "[]"),
        ("mass edema", "No Finding"),
        ("edema+mass", "negative"),
    ],
)
def test_joined_labels_however_they_are_joined(table, both, none):
    found = details("multilabel", table("labels", both, "mass", "edema", none, ""))
    assert found == [(("edema", "mass"), None), (("mass",), None), (("edema",), None), ((), None)]


def test_a_name_keeps_its_spaces_and_commas(table):
    found = details("multilabel", table("labels", '"cancer, in situ|lung mass"', "lung mass"))
    assert [each.present for each in found] == [("cancer, in situ", "lung mass"), ("lung mass",)]


def test_a_row_for_each_finding(folder):
    (file := folder / "long.csv").write_text("path,label\n0.png,mass\n1.png,mass\n0.png,edema\n")
    assert [each.present for each in details("multilabel", file)] == [("edema", "mass"), ("mass",)]


@pytest.mark.parametrize(
    "rows",
    [
        ("1,0,1", "0,,0", "-1,1,1"),
        ("1.0,0.0,1", "0.0,NA,0", ",1.0,0"),
        ("Yes,no,1", "N,?,0", ",TRUE,1"),
    ],
)
def test_a_column_for_each_leaves_blanks_unknown_and_sex_alone(table, rows):
    found = details("multilabel", table("mass,edema,sex", *rows))
    assert found == [(("mass",), ("edema",)), ((), ("mass",)), (("edema",), ())]


def test_minus_one_is_absent_where_nothing_else_is(table):
    assert details("multilabel", table("a,b", "1,-1", "-1,-1")) == [
        (("a",), ("b",)),
        ((), ("a", "b")),
    ]


def test_ticks_among_blanks_are_refused_until_blank_is_explained(table):
    file = table("a,b,c", "1,,", ",1,1")
    with pytest.raises(InputError, match=r"\[blank:0\]"):
        details("multilabel", file)
    found = details("multilabel", file, label_values=("blank:0",), label_column="[a,b]")
    assert found == [(("a",), ("b",)), (("b",), ("a",))]


def test_a_site_that_labels_only_some_findings_leaves_the_others_unknown(table):
    file = table("domain,a,b", *["x,1,0", "x,0,1"] * 10, *["y,1,", "y,0,"] * 10)
    config = compose_config(["task=multilabel", f"data.path={file}"])
    task, sites = (
        load_task(config, ["a", "b"]),
        simulate(config.data, 0, reader_of("multilabel")).sites,
    )
    unknown = [task.truths(s.examples("train", ["a", "b"])).isnan().double().mean(0) for s in sites]
    assert [each.tolist() for each in unknown] == [[0, 0], [0, 1]]


@pytest.mark.parametrize(
    "cells", [("58", "7.5", "-3", ""), ("058Y", "7.5 y", "-3", "NA"), ("58,0", "7,5", "-3e0", "?")]
)
def test_numbers_however_they_are_written(table, cells):
    assert details("regression", table("age", *cells, separator=";")) == [58, 7.5, -3]


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        (("58Y", "60Y", "11M"), "row 4: '11M' .* another unit"),
        (("1", "2", "old"), "row 4: 'old' .* no number"),
        (("1,250", "900"), "thousands or decimals"),
        (("1", "1e12"), "beyond"),
    ],
)
def test_a_doubtful_number_is_refused_by_its_row(table, cells, fault):
    with pytest.raises(InputError, match=fault):
        details("regression", table("age", *cells, separator=";"))


def test_grades_in_words_can_be_numbered(table):
    file = table("label", "mild", "severe")
    assert details("regression", file, label_values=("mild:1", "severe:3")) == [1, 3]


def test_a_patient_column_is_kept_although_each_has_a_value_of_their_own(table):
    file = table("value,patient_id", *(f"{n // 2}.5,p{n // 2}" for n in range(20)))
    [domain] = reader_of("regression").list(file, file.parent).domains.values()
    assert len({entry.group for entry in domain.entries}) == 10


@pytest.mark.parametrize(
    ("header", "row", "task"),
    [
        ("label", lambda n: ("a", "b", "a|b")[n % 3], "multilabel"),
        ("a,b", lambda n: f"{n % 2},{n // 2 % 2}", "multilabel"),
        ("a,b", lambda n: f"{n % 2},{1 - n % 2}", "classification"),
        ("label", lambda n: "a|b" if n == 7 else "ab"[n % 2], "classification"),
        ("label", lambda n: n % 30, "classification"),
        ("label", lambda n: n % 5, "classification"),
        ("label", lambda n: 20 + n % 40, "regression"),
        ("label", lambda n: n / 7 - 1, "regression"),
        ("age", lambda n: n % 30, "regression"),
        ("age", lambda n: ">89" if n == 7 else 20 + n, "regression"),
        ("age", lambda n: f"{20 + n} {('years', 'yrs')[n % 2]}", "regression"),
        ("label", lambda n: f"{3 * n:03}.bird{'x' * n}", "classification"),
        ("a,b", lambda n: ("1,", ",1", "1,1")[n % 3], "multilabel"),
    ],
)
def test_the_table_shows_its_task(table, header, row, task):
    file = table(header, *map(row, range(60)))
    assert config_for([f"data.path={file}"]).task == task
    assert config_for([f"data.path={file}", "task=classification"]).task == "classification"


def test_a_table_beside_class_folders_gives_them_its_columns(tmp_path, write_stripes):
    for pattern in ("across", "down"):
        write_stripes(tmp_path / pattern, pattern, "paper", 3)
    files = sorted(tmp_path.rglob("*.png"))
    rows = [f"{file.relative_to(tmp_path)},{'fm'[at % 2]}" for at, file in enumerate(files[:5])]
    (tmp_path / "metadata.csv").write_text("\n".join(["path,sex", *rows]))
    listing = reader_of("classification").list(tmp_path, tmp_path)
    [domain] = listing.domains.values()
    assert listing.attributes == domain.attributes == ("sex",)
    assert [each.attributes for each in sorted(domain.entries)] == [(e,) for e in [*"fmfmf", ""]]


@pytest.mark.real_data
def test_the_nih_table_is_read_as_it_stands(real_data, tmp_path):
    source = real_data / "nih_cxr.zip"
    assert config_for([f"data.path={source}"]).task == "multilabel"
    [domain] = reader_of("multilabel").list(source, tmp_path).domains.values()
    sizes = np.array([len(entry.details.present) for entry in domain.entries])
    assert (len(domain.classes), len(sizes), sum(sizes == 0), sum(sizes > 1)) == (14, 621, 100, 233)

import pytest
from openpyxl import Workbook

from fedwild.data import limits
from fedwild.data.sources import list_source
from fedwild.errors import InputError


@pytest.fixture
def listed(folders, tmp_path):
    root = folders({"i": 3})

    def listed(content, name="list.csv"):
        if isinstance(content, Workbook):
            content.save(root / name)
        else:
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list_source(root / name, tmp_path / "cache")

    return listed


def rows(listing):
    return [(e.path, e.label) for domain in listing.domains.values() for e in domain.entries]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ni/0.png,007\0\0\ni/1.png,7",
        "sep=;\r\nLabel;File Name;;\r\n007;i\\0.png;;\r\n;;;\r\n7;.\\i\\1.png\r\n",
        'Export, May\n\n"PATH"\t"Class"\n"I/0.PNG" \t 007\ni/1.png\t7\n\x1a',
        ",path,label\r0,i/0.png,007\r,path,label\r1,i/1.png,7\r",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_spellings_of_a_table(text, encoding, listed):
    listing = listed(text.encode(encoding))
    assert rows(listing) == [("i/0.png", "007"), ("i/1.png", "7")]
    assert not listing.problems


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("cp1252", "bösartig"), ("cp932", "正常な組織"), ("gb18030", "恶性肿瘤")],
)
def test_a_code_page_gives_the_names_of_unicode_and_is_named(encoding, label, listed):
    text = f"path,label\ni/1.png,plain\ni/0.png,{label}\n"
    for each in (encoding, "utf-8", "utf-8-sig", "utf-16"):
        listing = listed(text.encode(each))
        assert rows(listing)[1] == ("i/0.png", label)
        assert any("is read as" in note for note in listing.notes) == (each == encoding)


def test_bytes_of_no_known_encoding_are_refused_with_their_line(listed):
    with pytest.raises(InputError, match=r"list.csv, line 3: its encoding .* 'CSV UTF-8'"):
        listed(b"path,label\ni/1.png,plain\ni/0.png,\x81\xff\n")


def test_a_workbook_is_read_as_excel_shows_it(listed):
    book = Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("images")
    for row in (["Study"], [], ["Path", "Label"], ["i/0.png", 7], ["i/1.png", 2.0]):
        sheet.append(row)
    sheet.append(["i/2.png", "#N/A"])
    sheet["B4"].number_format = "000"
    listing = listed(book, "list.xlsx")
    assert rows(listing) == [("i/0.png", "007"), ("i/1.png", "2")]
    assert listing.problems == [("i/2.png", "row 6 has no label")]
    book.copy_worksheet(sheet)
    with pytest.raises(InputError, match="several sheets"):
        listed(book, "list.xlsx")


def test_rows_that_are_passed_over_are_named(listed):
    listing = listed("path,label\ni/0.png,a\ni/0.png,A\ni/1.png,\n,b\ni/._0.png,a")
    assert rows(listing) == [("i/0.png", "a")]
    assert listing.ignored == ["i/._0.png"]
    assert listing.problems == [
        ("i/1.png", "row 4 has no label"),
        ("list.csv", "row 5 has no path"),
        ("i/0.png", "row 3 repeats an earlier row"),
    ]


def test_doubtful_readings_are_pointed_out(listed):
    notes = listed("path,label\ni/0.png,Cat\ni/1.png,cat\ni/2.png,N/A").notes
    for note, expected in zip(notes, ["'Cat' = 'cat'", "'N/A'"], strict=True):
        assert expected in note


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty file"),
        ("i/0.png,a", "no header"),
        ("path,label\n", "no row"),
        ("path,label,Label\ni/0.png,a,b", "two 'label' columns"),
        ("path,label\ni/0.png,cat, tabby", "row 2: it has more cells"),
        ('path,label\ni/0.png,"a\ni/1.png,b\n', "row 2: .* quotation marks"),
        ("path,label\ni/0.png,a\ni/0.png,b", "row 3: i/0.png is both 'a' and 'b'"),
        ("path,label,split\ni/0.png,a,tset", "row 2: 'tset' is not a split"),
        ("path,label,domain\ni/0.png,a,\ni/1.png,a,x", "row 2: it has no domain"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "old or locked Excel"),
        (b"PK\x03\x04cut", "cannot be read as xlsx"),
        (bytes(range(1, 128)), "no header"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(content, message, listed):
    with pytest.raises(InputError, match=message):
        listed(content)


def test_too_many_rows_are_refused(listed):
    with pytest.raises(InputError, match="limit of 2,000,000 rows"):
        listed("path,label\n" + "i/0.png,a\n" * (limits.MAX_MANIFEST_ROWS + 2))


def test_paths_from_another_computer_get_a_remedy(folders, load):
    (path := folders({"i": 1}) / "list.csv").write_text("path,label\nC:\\x.png,a\nC:\\y.png,b")
    with pytest.raises(InputError, match=r"no such file.*relative to its own folder"):
        load(path)


def test_paths_may_leave_the_manifests_folder_but_nothing_is_written(folders, load, tmp_path):
    root = folders({"i": 2, "lists": 0})
    (root / "lists/a.csv").write_text(f"path,label\n../i/0.png,../a\n{root}/i/1.png,/b")
    before = set(root.rglob("*"))
    assert load(root / "lists/a.csv").sites[0].count("train") == 2
    assert set(root.rglob("*")) == before


def test_a_folder_or_zip_is_read_by_the_manifest_in_it(manifest, zipped, load):
    path = manifest("label", [["a"], ["b"]])
    root = path.rename(path.with_name("manifest.csv")).parent
    for source in (root, zipped(root, "data/")):
        [site] = load(source).sites
        assert (site.name, site.classes) == ("data-0", ["a", "b"])


def test_one_number_spelt_two_ways(manifest, load, entries):
    run = load(manifest("label,group", [["007", "12"], ["7.0", "12.0"]]))
    assert run.sites[0].classes == ["007", "7.0"]
    assert run.warnings[0].startswith("These are different classes: 007 and 7.0.")
    assert {entry.group for entry in entries(run.sites[0])} == {"12"}


def test_a_site_column_declares_the_sites(manifest, load, entries):
    table = [[label, "eu", site] for label in "ab" for site in ("Oslo", "oslo", "Bern")]
    run = load(manifest("label,domain,site", table), sites_per_domain=5)
    assert {site.name: len(entries(site)) for site in run.sites} == {"eu-Bern": 2, "eu-Oslo": 4}


@pytest.mark.parametrize("label", ["Größe", "lésion à droite", "infecção", "5 µm, 37°", "Ödem"])
def test_excels_plain_csv_is_read_as_its_utf_8(label, listed):
    listing = listed(f"path;label\r\ni/0.png;{label.replace(',', '')}\r\n".encode("cp1252"))
    assert rows(listing) == [("i/0.png", label.replace(",", ""))]
    assert "Windows-1252" in listing.notes[0]


def test_a_merged_cell_counts_for_each_of_its_rows(listed):
    book = Workbook()
    for row in ["path,label,patient_id", "i/0.png,a,P1", "i/1.png", "i/2.png,b"]:
        book.active.append(row.split(","))
    book.active.merge_cells("B2:B3")
    book.active.merge_cells("C2:C3")
    [domain] = listed(book, "list.xlsx").domains.values()
    assert [(e.label, e.group) for e in domain.entries] == [("a", "p1"), ("a", "p1"), ("b", "")]

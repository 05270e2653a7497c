"""Tables and layouts as public data sets have them: read right, or refused with the cause."""

from collections import Counter

import pytest
from openpyxl import Workbook
from PIL import Image

from fedwild.data.options import DataOptions
from fedwild.data.scoring import find_inputs, scoring_sets
from fedwild.data.sites import simulate
from fedwild.data.sources import list_source
from fedwild.data.survey import survey
from fedwild.errors import InputError
from fedwild.tasks.classes.reader import LABELLED_IMAGES


@pytest.fixture
def listed(tmp_path):
    def listed(path, **options):
        listing = LABELLED_IMAGES.using(DataOptions(**options)).list(path, tmp_path / "cache")
        listing.entries = [entry for own in listing.domains.values() for entry in own.entries]
        return listing

    return listed


@pytest.fixture
def files(tmp_path, picture):
    """Write images by their names, and tables by `name=text` pairs."""

    def files(images, tables=()):
        root = tmp_path / "data"
        for name in [*images, *tables]:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if name in tables:
                (root / name).write_text(tables[name])
            else:
                Image.fromarray(picture(name)).save(root / name)
        return root

    return files


def of(listing, field):
    return [getattr(entry, field) for entry in listing.entries]


@pytest.mark.parametrize("title", ["data set", "Usage", "notes"])
def test_a_column_of_split_names_is_the_split(title, manifest, listed):
    path = manifest(
        f"label,{title}", [["a", "Training set"], ["b", "TEST"], ["a", "dev"], ["b", ""]]
    )
    assert of(listed(path), "split") == ["train", "test", "val", None]
    assert of(listed(path, split_column="none"), "split") == [None] * 4
    assert of(listed(path, split_rule="balanced"), "split") == [None] * 4


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("status", ["valid", "valid", "invalid"]),
        ("vehicle", ["train", "bus", "car"]),
        ("dataset", "xyz"),
    ],
)
def test_other_columns_are_no_split(title, cells, manifest, listed):
    assert of(listed(manifest(f"label,{title}", [["a", c] for c in cells])), "split") == [None] * 3


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("label,split", ["a,0", "b,1"], "row 2: '0' is not a split.* data.split_values"),
        ("label,is_train", ["a,1", "b,0"], "'is_train'.* data.split_values"),
        ("label,part", ["a,train", "b,test", "b,holdout"], "row 4: 'holdout' is not a split"),
        ("label,a,b", ["a,train,test", "b,test,train"], "'a', 'b'. Choose .* data.split_column"),
        ("dx,target", ["nv,0", "mel,1"], "'dx', 'target'. Choose .* data.label_column"),
        ("age,sex", ["50,f", "60,m"], "no 'label' column .* data.label_column"),
        ("label", ["Edema", "Mass", "Edema|Mass"], "row 4: .* is several labels"),
        ("label", ["Edema;Mass", "Hernia"], "row 2: .* is several labels"),
        ("label", ["Edema", '"Mass, Edema"'], "row 3: .* is several labels"),
        ("label", ["haze", "road", "haze road"], "row 4: .* is several labels"),
        ("label", ["\"['a', 'b']\"", "['c']"], "row 2: .* is several labels"),
        ("label", ["1.0", "0.0", "-1.0"], "row 4: -1 may mean uncertain.* data.label_values"),
        ("Edema,Mass", ["1,0", "1,1"], "row 3: .* several labels or none.* data.label_column"),
        ("Edema,Mass", ["1.0,", "0.0,-1.0"], "row 3: .* data.label_values"),
        ("MEL,NV", ["1,0", "0,1", "?,1"], r"row 4: '\?' is no 1 or 0"),
        ("Edema,Mass", ["1,0", "0,1", "0,0"], "row 4: it has no single 1"),
    ],
)
def test_what_could_mean_two_things_is_refused(header, rows, message, manifest, listed):
    with pytest.raises(InputError, match=message):
        listed(manifest(header, [[row] for row in rows]))


def test_labels_that_only_look_joined_are_classes(manifest, listed):
    labels = ["carcinoma, in situ", "No Finding", "Gleason 3+4", "-1", "1"]
    assert of(listed(manifest("label", [[f'"{each}"'] for each in labels])), "label") == labels


def test_labels_of_a_users_task_may_be_any_text(manifest, tmp_path):
    path = manifest("label", [["-1"], ["0"], ["2;3"]])
    assert list_source(path, tmp_path, labels="text").domains["list"].classes == {
        "-1",
        "0",
        "2;3",
    }


def test_a_setting_says_what_numbered_splits_are(manifest, listed):
    path = manifest("y,split", [[n % 2, (n >= 12) + (n >= 16) + (n >= 22)] for n in range(25)])
    listing = listed(path, split_values=["0:train", "1:val", "2:test", "3:none"])
    assert Counter(of(listing, "split")) == {"train": 12, "val": 4, "test": 6}


def test_settings_choose_a_finding_and_what_its_cells_mean(manifest, listed):
    path = manifest("Edema,Pleural Effusion", [["", "1.0"], [1, "0.0"], [0, "-1.0e+00"], [1, ""]])

    def labels(*meanings):
        return of(listed(path, label_column="pleural_effusion", label_values=meanings), "label")

    assert labels("-1:none", "blank:0") == ["1.0", "0.0", "0.0"]
    assert labels("-1:1") == ["1.0", "0.0", "1.0"]
    assert labels("1:yes", "0:no", "-1:unsure", "blank:none") == ["yes", "no", "unsure"]
    with pytest.raises(InputError, match="-1 may mean uncertain"):
        labels()
    with pytest.raises(InputError, match=r"no column 'Oedema'. Did you mean 'Edema'"):
        listed(path, label_column="Oedema")


def test_an_id_finds_the_one_image_of_that_stem(files, listed):
    table = "id_code,diagnosis\n0a1b,0\n1.2.3,4\nlost,0"
    root = files(["train_images/0a1b.png", "train_images/1.2.3.JPG"], {"train.csv": table})
    for source in (root, root / "train.csv"):
        assert of(listed(source), "path") == [
            "train_images/0a1b.png",
            "train_images/1.2.3.JPG",
            "lost",
        ]
    files(["old/0a1b.jpg"])
    with pytest.raises(InputError, match=r"'0a1b' fits several files: old/0a1b.jpg, train_images"):
        listed(root / "train.csv")
    chosen = listed(root / "train.csv", path_column="train_images/{id_code}")
    assert chosen.entries[0].path == "train_images/0a1b.png"


def test_a_missing_file_is_not_replaced_by_its_namesake(files, listed):
    root = files(["0.png", "masks/1.png"], {"manifest.csv": "path,label\n0.png,a\n1.png,b"})
    assert of(listed(root), "path") == ["0.png", "1.png"]


@pytest.mark.parametrize("form", ["plain", "semicolons", "utf-16", "xlsx"])
def test_a_one_hot_table_however_it_is_saved(form, files, listed):
    rows = [["image", "MEL", "NV", "UNK", "Patient No."], ["a", 0.0, 1.0, 0.0, "007"]]
    rows += [["b", 1.0, 0.0, 0.0, "7"]]
    path = files(["a.jpg", "b.jpg"]) / "truth.csv"
    text = "\n".join(",".join(map(str, row)) for row in rows)
    if form == "xlsx":
        book = Workbook()
        for row in [["Image"], [], *rows]:
            book.active.append(row)
        book.save(path := path.with_suffix(".xlsx"))
    elif form == "semicolons":
        path.write_text("Labels\r\n" + text.replace(",", ";").replace(".0", ",0"), "utf-8-sig")
    else:
        path.write_text(text, "utf-8" if form == "plain" else form)
    found = [(each.path, each.label, each.group) for each in listed(path).entries]
    assert found == [("a.jpg", "NV", "7"), ("b.jpg", "MEL", "7")]


def test_a_table_of_labels_for_each_split_and_one_of_lesions(files, zipped, listed):
    tables = {
        "Training_GroundTruth/Training_GroundTruth.csv": "image,MEL,NV\ni1,1.0,0.0\ni2,0.0,1.0",
        "Test_GroundTruth/Test_GroundTruth.csv": "image,MEL,NV\ni3,0.0,1.0",
        "LesionGroupings.csv": "image,lesion_id\ni1,A\ni2,A\ni3,B",
    }
    root = files(["Training_Input/i1.jpg", "Training_Input/i2.jpg", "Test_Input/i3.jpg"], tables)
    for source in (root, zipped(root, "download/")):
        found = sorted((e.path[-6:], e.label, e.split, e.group) for e in listed(source).entries)
        assert found == [
            ("i1.jpg", "MEL", "train", "a"),
            ("i2.jpg", "NV", "train", "a"),
            ("i3.jpg", "NV", "test", "b"),
        ]
    files([], {"second_opinion.csv": "image,label\ni1,NV"})
    with pytest.raises(InputError, match="several tables of labels"):
        listed(root)


def test_folders_of_patients_are_no_classes_and_columns_can_make_a_name(files, listed):
    images = [f"patches/patient_{p}/patch_{p}_x_{x}.png" for p in ("004", "009") for x in (0, 96)]
    table = ",patient,x_coord,tumor,center,split\n0,004,0,1,3,0\n1,004,96,0,3,0\n2,009,0,1,4,2"
    root = files(images, {"metadata.csv": table})
    with pytest.raises(InputError, match=r"are no classes.* data.path_column"):
        listed(root)
    listing = listed(
        root,
        path_column="patch_{patient}_x_{x_coord}",
        label_column="tumor",
        domain_column="center",
        split_values=["0:train", "2:test"],
    )
    assert list(listing.domains) == ["3", "4"]
    assert [(e.path, e.label, e.split) for e in listing.entries] == [
        (images[0], "1", "train"),
        (images[1], "0", "train"),
        (images[2], "1", "test"),
    ]


def test_class_folders_take_groups_and_splits_from_a_table_beside_them(files, listed):
    tables = {"about.csv": "image_id,dx,lesion_id,set\nx,other,L1,test", "log.csv": "id,ms\n0,9"}
    root = files(["nv/x.png", "nv/0.png", "mel/0.png"], tables)
    found = [(e.label, e.split, e.group) for e in listed(root).entries]
    assert found == [("mel", None, ""), ("nv", None, ""), ("nv", "test", "l1")]


def test_a_split_of_one_folder_is_labelled_by_its_list_or_not_scored(files, listed):
    images = [f"train/{c}/images/{c}_{n}.JPEG" for c in ("n01", "n02") for n in range(4)]
    images += [f"{split}/images/{split}_{n}.JPEG" for split in ("val", "test") for n in range(4)]
    lines = "".join(f"val_{n}.JPEG\tn0{1 + n % 2}\t0\t0\t7\t7\n" for n in range(4))
    listing = listed(files(images, {"val/val_annotations.txt": lines}))
    assert listing.domains["data"].classes == {"n01", "n02"}
    assert Counter((e.split, e.label) for e in listing.entries) == {
        **{("train", "n01"): 4, ("train", "n02"): 4, ("val", "n01"): 2, ("val", "n02"): 2}
    }
    assert [problem.path for problem in listing.problems] == images[-4:]


def test_masks_beside_their_images_are_no_examples(files, listed):
    images = ["a/a (0).png", "a/face_mask.png", "b/7.jpg", "b/8_image.png", "b/9.png", "mask/7.png"]
    masks = ["a/a (0)_mask.png", "a/a (0)_mask_1.png", "b/7-SEG.tif", "b/gt_7.png", "b/8_mask.png"]
    masks += ["b/7.jpg.mask.png", "b/masks/9.png"]
    root = files(images + masks)
    table = "\n".join(f"{path},{path.split('/')[0]}" for path in images + masks)
    files([], {"lists/all.txt": "path,label\n../" + table.replace("\n", "\n../")})
    for source in (root, root / "lists/all.txt"):
        listing = listed(source)
        assert sorted(path.removeprefix("../") for path in of(listing, "path")) == images
        assert any(note.startswith("Left out 7 masks") for note in listing.notes)
    assert len(listed(root, split_rule="balanced").entries) == 13


@pytest.mark.parametrize("table", ["path\nb/1.png\na/0.png", "image_id;dx\n1;\n0;x|y\n1;"])
def test_predict_takes_a_manifest_in_its_order_whatever_its_labels(table, files):
    root = files(["a/0.png", "b/1.png", "b/2.png"], {"new.csv": table})
    found = find_inputs([root / "new.csv"], LABELLED_IMAGES)
    assert [each.path for each in found] == [str(root / "b/1.png"), str(root / "a/0.png")]


IN_FOLDERS = ["a/1.png", "b/2.png"]
ABOUT_THEM = "image,dx,center,who\n1,x,north,7\n2,y,south,8\n"


@pytest.mark.parametrize(
    ("tables", "setting"),
    [
        ({}, {"path_column": "image"}),
        ({}, {"label_column": "dx"}),
        ({}, {"split_column": "fold"}),
        ({}, {"group_by": "who"}),
        ({"about.csv": ABOUT_THEM}, {"domain_column": "center"}),
        ({"about.csv": ABOUT_THEM}, {"label_values": ["x:none"]}),
        ({"manifest.csv": ABOUT_THEM}, {"split_values": ["0:train"]}),
    ],
)
def test_a_setting_that_no_table_is_read_by_is_refused(files, tables, setting):
    root, options = files(IN_FOLDERS, tables), DataOptions(**setting)
    with pytest.raises(InputError, match=f"data.{next(iter(setting))} does nothing"):
        survey(root, options, LABELLED_IMAGES)
    with pytest.raises(InputError, match="does nothing"):
        simulate(options.model_copy(update={"path": str(root)}), 0, LABELLED_IMAGES)


@pytest.mark.parametrize(
    ("tables", "settings", "classes"),
    [
        ({}, {"group_by": "none", "split_column": "none"}, ["a", "b"]),
        ({"about.csv": ABOUT_THEM}, {"group_by": "who"}, ["a", "b"]),
        ({"about.csv": ABOUT_THEM}, {"label_column": "dx", "domain_column": "center"}, ["x", "y"]),
    ],
)
def test_settings_that_are_used_pass(files, tables, settings, classes):
    found = survey(files(IN_FOLDERS, tables), DataOptions(**settings), LABELLED_IMAGES)
    assert found.to_json()["classes"] == classes


def test_a_model_from_a_table_scores_plain_folders(files):
    [site] = scoring_sets(files(IN_FOLDERS), DataOptions(label_column="dx"), LABELLED_IMAGES)
    assert site.count("test") == 2


@pytest.mark.parametrize("cells", [["TRAIN", "holdout", "holdout"], ["train", "a_test", "b_test"]])
def test_a_column_of_training_and_unknown_splits_is_refused(cells, manifest, listed):
    with pytest.raises(InputError, match=r"is not a split. In the column 'phase'"):
        listed(manifest("label,phase", [["a", cell] for cell in cells]))


@pytest.mark.parametrize("cells", [["0", "1", "0 1"], ["rust", "scab", "rust and scab"]])
def test_labels_joined_by_a_space_or_a_word_are_refused(cells, manifest, listed):
    with pytest.raises(InputError, match=r"row 4: .* is several labels"):
        listed(manifest("label", [[cell] for cell in cells]))


@pytest.mark.parametrize("title", ["NHS number", "Medical Record No.", "encounter_id", "tumor_id"])
def test_a_hospitals_own_numbers_are_groups(title, manifest, listed):
    path = manifest(f"label,{title}", [["a", n // 2] for n in range(6)])
    assert of(listed(path), "group") == [*"001122"]


def test_another_id_that_rows_share_is_pointed_out(manifest, listed):
    [note] = listed(manifest("label,dossier_id,row_id", [["a", n // 2, n] for n in range(8)])).notes
    assert "'dossier_id'" in note


def test_a_studys_arms_do_not_replace_its_patients(manifest, listed):
    rows = [["a", ["before", "after"][n % 2], n // 2] for n in range(6)]
    assert of(listed(manifest("label,group,patient_id", rows)), "group") == [*"001122"]


def test_an_id_on_only_the_first_of_its_rows_is_refused(manifest, listed):
    with pytest.raises(InputError, match="row 3: its blank 'patient_id' may mean the one above"):
        listed(manifest("label,patient_id", [["a", each] for each in ["1", "", "", "2", ""]]))


@pytest.mark.parametrize("cell", ["{}", "{}.0", "00{}.dcm", "C:\\Users\\me\\scans\\00{}.png"])
def test_an_image_is_found_however_its_id_was_saved(cell, files, listed):
    table = "image,label\n" + "".join(f"{cell.format(n)},a\n" for n in (7, 8))
    root = files(["scans/007.png", "scans/008.png", "scans/070.png"], {"manifest.csv": table})
    assert of(listed(root), "path") == ["scans/007.png", "scans/008.png"]


@pytest.mark.parametrize("ending", ["_tumor", "_lesion_mask", " other1"])
def test_a_flat_neighbour_is_a_mask_under_any_ending(ending, files, listed):
    images = ["a/c1.png", "a/c1_dermoscope.png", "b/c2.png"]
    root = files(images)
    for name in ("a/c1", "b/c2"):
        mask = Image.new("L", (8, 8))
        mask.paste(255, (2, 2, 5, 5))
        mask.save(root / f"{name}{ending}.png")
    assert of(listed(root), "path") == images


@pytest.mark.parametrize(
    ("train", "test", "domain"),
    [
        ("seg_train", "seg_test", "seg"),
        ("Training Data", "test_set/test_set", "data"),
        ("north/TrainSet", "north/TestSet", "north"),
        ("north_train", "north_test", "north"),
    ],
)
def test_folders_named_after_splits_are_no_domains(train, test, domain, files, listed):
    others = ["south/a/0.png", "south/b/0.png"] if domain == "north" else []
    root = files([f"{top}/{c}/0.png" for top in (train, test) for c in "ab"] + others)
    found = listed(root).domains
    assert {(e.path, e.split, e.label) for e in found[domain].entries} == {
        (f"{top}/{c}/0.png", split, c)
        for top, split in ((train, "train"), (test, "test"))
        for c in "ab"
    }
    assert len(found) == 1 + bool(others)


def test_a_table_of_boxes_is_named(files, listed):
    root = files(["train/0.png"], {"train/_a.csv": "filename,class,xmin\n0.png,cat,3\n"})
    with pytest.raises(InputError, match="is a table of boxes"):
        listed(root)


@pytest.mark.parametrize("line", ["b/x3.png", "x3", ".\\b\\x3.png 1\r"])
def test_lists_beside_class_folders_give_the_splits(line, files, listed):
    lists = {"test_list.txt": f"{line}\n", "train_val_list.txt": "x1.png\n"}
    root = files(["a/x1.png", "a/x2.png", "b/x3.png"], lists)
    assert of(listed(root), "split") == ["train", None, "test"]
    assert of(listed(root, split_column="none"), "split") == [None] * 3
    (root / "test_fold2.txt").write_text("x2.png")
    with pytest.raises(InputError, match="each list the test images"):
        listed(root)


def test_a_folder_of_masks_is_no_class_and_one_of_masked_faces_is(files, listed):
    root = files(["Original/1.png", "Ground Truth/1.png", "with_mask/1.png"])
    assert len(listed(root).entries) == 3
    Image.new("L", (8, 8), 255).save(root / "Ground Truth/1.png")
    with pytest.raises(InputError, match=r"'Ground Truth' .* seems to be masks"):
        listed(root)


@pytest.mark.parametrize(("labels", "is_said"), [("xxy", False), ("xyy", True), ("xxx", True)])
def test_a_table_that_contradicts_the_folders_is_pointed_out(labels, is_said, files, listed):
    table = "id,diagnosis\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels))
    root = files(["AB/0.png", "AB/1.png", "CD/2.png"], {"labels.csv": table})
    assert any("labels the images otherwise" in note for note in listed(root).notes) == is_said


def test_names_whose_parts_are_columns_need_no_pattern(files, listed):
    images = [f"patches/patient_004/patch_patient_004_x_{x}_y_7.png" for x in (0, 96)]
    table = ",patient,x_coord,y_coord,tumor\n0,004,96,7,1\n1,004,0,7,0\n"
    listing = listed(files(images, {"metadata.csv": table}), label_column="tumor")
    assert {e.path: e.label for e in listing.entries} == {images[0]: "0", images[1]: "1"}

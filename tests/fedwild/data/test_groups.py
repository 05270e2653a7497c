"""Related images stay in one split and at one site, without being asked."""

import csv

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from client_app.context import SiteContext, client_methods
from client_app.methods import dp_descriptors
from client_app.site import SimulatedSite
from fedwild.data import near_duplicates
from fedwild.data.options import DataOptions
from fedwild.data.splits import SPLITS
from fedwild.data.survey import survey
from fedwild.data.used import record_use
from fedwild.errors import InputError
from fedwild.messages.protocol import Request
from fedwild.methods.dp_descriptors import STEP
from fedwild.planning.compose import compose_config
from fedwild.tasks.classes.reader import LABELLED_IMAGES


@pytest.fixture
def places(entries):
    """Return the site and split of each image that a run holds, by its path."""

    def places(run):
        return {
            e.path: (s.name, part) for s in run.sites for part in SPLITS for e in entries(s, part)
        }

    return places


def is_together(places, family):
    """Say whether each family has one place, though the families have many."""
    found = {(family(path), place) for path, place in places.items()}
    return len(found) == len({name for name, _ in found}) and len(set(places.values())) > 3


def number(path):
    return int(path.rpartition("/")[2].partition(".")[0].partition("_")[0])


def inspected(path, **options):
    return survey(path, DataOptions(image_size=8, **options), LABELLED_IMAGES).to_json()


@pytest.fixture
def slices(tmp_path, picture):
    def slices(patient_of):
        for n in range(84):
            scan = Dataset()
            scan.SOPClassUID, scan.PatientID = SecondaryCaptureImageStorage, patient_of(n)
            scan.StudyInstanceUID = f"1.2.{n // 2}"
            scan.set_pixel_data(picture(n)[..., 0], "MONOCHROME2", 8)
            (folder := tmp_path / "scans" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
            scan.save_as(folder / f"{n}.dcm", enforce_file_format=True)
        return tmp_path / "scans"

    return slices


def test_a_dicom_patient_is_a_group_unless_one_is_given(slices, zipped, load, places):
    root = slices(lambda n: f"P{n // 7}")
    archive, rows = zipped(root), [f"{'ab'[n % 2]}/{n}.dcm,{n % 2},s{n // 3}" for n in range(84)]
    for title in ("scanner", "study_id", "group"):
        (root / f"{title}.txt").write_text("\n".join([f"path,label,{title}", *rows]))
    for source in (root, archive, root / "scanner.txt", root / "study_id.txt"):
        assert is_together(places(load(source, sites_per_domain=2)), lambda p: number(p) // 7)
    assert inspected(root)["grouping"]["scans"] == {"DICOM PatientID": {"images": 84, "groups": 12}}
    assert inspected(root / "group.txt")["grouping"]["group"]["group"]["groups"] == 28
    assert not is_together(places(load(root, split_rule="balanced")), lambda p: number(p) // 7)


def test_anonymous_patients_are_not_one_patient(slices):
    grouping = inspected(slices(lambda n: "Anonymous"))["grouping"]["scans"]
    assert grouping == {"DICOM study": {"images": 84, "groups": 42}}


@pytest.mark.parametrize(
    "title",
    [
        "lesion_id",
        "Patient ID",
        "patientId",
        "Pat. No.",
        "SUBJECT",
        "case",
        "StudyInstanceUID",
        "MRN",
    ],
)
def test_a_column_of_ids_is_the_group(title, manifest, load, places):
    path = manifest(f"label,{title}", [[n % 2, f"x{n // 7}"] for n in range(84)])
    run = load(path, sites_per_domain=2)
    assert is_together(places(run), lambda path: number(path) // 7)
    assert f"Kept 84 images of 'list' together in 12 groups, by {title}." in run.warnings


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("lesion_id,study_id,patient_id", {"patient_id": 4}),
        ("lesion_id,case_id,patient_age", {"case_id": 8}),
        ("lesion_id,showcase,eye", {"lesion_id": 16}),
    ],
)
def test_the_coarsest_column_of_ids_is_the_group(header, expected, manifest):
    rows = [[n % 2, n // 2, n // 4, "LRXY"[n // 8]] for n in range(32)]
    grouping = inspected(manifest(f"label,{header}", rows))["grouping"]["list"]
    assert {by: count["groups"] for by, count in grouping.items()} == expected


def test_a_row_without_a_patient_keeps_its_lesion(manifest, load, entries):
    rows = [["a", "NA", 1], ["b", "", 1], ["a", "p", 2], ["b", "NA", 3]]
    run = load(manifest("label,patient_id,lesion_id", rows), val_share=0, test_share=0)
    groups = [each.group for each in sorted(entries(run.sites[0]))]
    assert groups == ["lesionid 1", "lesionid 1", "p", "lesionid 3"]


def test_given_splits_that_share_a_patient_are_refused(manifest, load):
    rows = [["a", "Ann", "train"], ["b", "Bo", "train"], ["a", "Cy", "train"], ["a", "Ann", "test"]]
    path = manifest("label,patient_id,split", rows)
    with pytest.raises(InputError, match=r"\(patient_id\).*'ann' is in train and test"):
        load(path)
    assert "Training would stop: The given splits" in " ".join(inspected(path)["warnings"])
    assert load(path, group_by="none").sites[0].count("test") == 1


@pytest.mark.parametrize(
    "names",
    [
        ["{}_jpg.rf.0a1b.jpg", "{}_jpg.rf.9f8e.jpg", "{}_jpg.rf.77c3.jpg"],
        ["{}.png", "{}_aug_1.png", "{}_flipped_rot90.jpg"],
        ["{}_patient0{}_view1.png", "{}_patient{}_view2.png"],
    ],
)
def test_names_show_which_images_belong_together(names, folders, picture, load, places):
    root = folders({"a": 0, "b": 0})
    for n, name in ((n, name) for n in range(30) for name in names):
        Image.fromarray(picture((n, name))).save(root / "ab"[n % 2] / name.format(n, n))
    assert is_together(places(load(root, sites_per_domain=2)), number)


def test_people_who_are_the_classes_are_no_groups(folders):
    root = folders({"subject01": 2, "subject02": 2})
    assert inspected(root)["grouping"]["data"] == {}


def test_training_copies_of_a_test_photo_are_left_out_and_named(folders, picture, load, places):
    root = folders({"train/a": 1, "train/b": 1, "test/a": 0})
    copies = ["train/a/x_jpg.rf.01.jpg", "train/a/x_jpg.rf.02.jpg", "test/a/x_jpg.rf.03.jpg"]
    for name in copies:
        Image.fromarray(picture(name)).save(root / name)
    run = load(root, val_share=0, calibration_share=0)
    assert sorted(places(run)) == [copies[2], "train/a/0.png", "train/b/0.png"]
    assert ", ".join(copies[:2]) in " ".join(run.warnings)
    assert [problem["path"] for problem in inspected(root)["problems"]] == copies[:2]


def scene(seed):
    coarse = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((96, 96), Image.Resampling.BICUBIC)


@pytest.fixture
def retouched(folders):
    """Thirty scenes, each in five versions."""
    root = folders({"a": 0, "b": 0})
    for n in range(30):
        image = scene(n)
        versions = [
            image,
            image.resize((60, 50)),
            image.crop((2, 1, 95, 94)),
            ImageOps.mirror(image),
        ]
        for k, each in enumerate([*versions, ImageEnhance.Brightness(image).enhance(0.7)]):
            each.save(root / "ab"[n % 2] / f"{n}_{k}.jpg", quality=60)
    return root


def test_near_duplicates_stay_together_at_any_image_size(retouched, load, places):
    found = places(load(retouched, sites_per_domain=2))
    assert len(found) == 150
    assert is_together(found, number)
    assert places(load(retouched, sites_per_domain=2, image_size=20)) == found
    assert sorted(map(len, inspected(retouched)["near_duplicates"])) == [5] * 30
    assert not is_together(places(load(retouched, near_duplicates=False)), number)


def test_a_large_set_is_searched_in_blocks_and_once(retouched, monkeypatch):
    monkeypatch.setattr(near_duplicates, "_BLOCK", 80)
    assert len(sets := inspected(retouched)["near_duplicates"]) == 30
    assert all(len(own) == 5 and len(set(map(number, own))) == 1 for own in sets)
    monkeypatch.delattr(near_duplicates, "find_sets")
    assert inspected(retouched)["near_duplicates"] == sets


def test_look_alikes_are_not_chained_into_a_group(folders):
    root, rng = folders({"a": 0, "b": 0}), np.random.default_rng(0)
    for n in range(120):
        chest = Image.new("L", (64, 64), 200)
        for left in (8, 36):
            ImageDraw.Draw(chest).ellipse((left, 10, left + 20, 54), fill=30)
        own = np.array(scene(n).convert("L").resize((64, 64))) * 0.2 + rng.normal(size=(64, 64))
        Image.fromarray((np.array(chest) + own).astype(np.uint8)).save(
            root / "ab"[n % 2] / f"{n}.png"
        )
    assert inspected(root)["near_duplicates"] == []


def test_a_site_keeps_a_list_of_its_images_and_their_splits(manifest, load, places, tmp_path):
    run = load(manifest("label,patient_id", [[n % 2, f"=p{n // 2}"] for n in range(40)]))
    record_use(tmp_path / "state", "run", run.sites[0])
    [file] = (tmp_path / "state/used/run").glob("*.csv")
    rows = list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))
    assert {row["path"]: ("list-0", row["split"]) for row in rows} == places(run)
    assert (rows[0]["group"], file.stat().st_mode & 0o077) == ("'=p0", 0)


def test_one_near_duplicate_changes_a_dp_release_by_one_image(retouched, tmp_path, monkeypatch):
    plain = [f"data.path={retouched}", "data.image_size=8", f"sites.state={tmp_path / 'state'}"]
    assert not compose_config([*plain, "recipe=private"]).data.near_duplicates
    assert not compose_config(
        ["methods=[dp_sgd]", "model.norm=group"], compose_config([*plain, "recipe=fedavg"])
    ).data.near_duplicates
    config, read = compose_config([*plain, "data.sites_per_domain=2"]), []
    monkeypatch.setattr(dp_descriptors, "batches", lambda _, images, __: read.append(images) or ())

    def held_and_described(run):
        request = Request(
            run=f"{run:032x}", round=0, step=STEP, config={}, site="data-0", classes=["a", "b"]
        )
        context = SiteContext(request, {}, SimulatedSite(request, config))
        [method] = (each for each in client_methods(context) if STEP in each.steps())
        method.steps()[STEP]()
        both = context.images("train"), read.pop()
        return [set(map(bytes, each.pixels(np.arange(len(each))))) for each in both]

    before, changes = held_and_described(0), []
    for run, path in enumerate(sorted(retouched.glob("a/*.jpg"))[:25], 1):
        path.unlink()
        after = held_and_described(run)
        changes.append([len(old ^ new) for old, new in zip(before, after, strict=True)])
        before = after
    held, described = np.max(changes, axis=0)
    assert (held > 1, described) == (True, 1)


def test_a_class_whose_images_are_all_alike_is_no_group(folders):
    root = folders(dict.fromkeys("abc", 0))
    for n in range(30):
        scene(n % 3).save(root / "abc"[n % 3] / f"{n}.jpg", quality=50 + n)
    assert inspected(root)["near_duplicates"] == []


@pytest.mark.parametrize(
    "names",
    [
        ["a/x{}", "a/x{} (copy)", "a/x{}_90deg"],
        ["a/x{}", "a/x{}_png.rf.ab12", f"b/x{{}}_png.rf.{'c' * 32}_jpg.rf.cd34"],
        ["a/{}_left", "b/{}_right", "b/{}_right_aug1"],
        ["a/subj{}_1", "b/subj{}_2", "a/subj{}_3"],
    ],
)
def test_names_that_show_kinship_make_groups(names, tmp_path, picture):
    for name in (each.format(n) for each in names for n in range(4)):
        (tmp_path / "d" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(name)).save(tmp_path / "d" / f"{name}.png")
    assert [*inspected(tmp_path / "d")["grouping"]["d"].values()] == [{"images": 12, "groups": 4}]


def test_a_fixed_cameras_pictures_of_many_classes_do_not_become_a_few_groups(folders):
    root = folders({f"reading{n}": 0 for n in range(10)})
    for n, angle in enumerate(np.linspace(0, np.pi, 200)):
        dial = Image.new("L", (96, 96), 200)
        tip = 48 - 44 * np.cos(angle), 72 - 44 * np.sin(angle)
        ImageDraw.Draw(dial).line([(48, 72), tip], 0, width=8)
        dial.save(root / f"reading{n % 10}" / f"{n}.png")
    assert 2 <= max(map(len, inspected(root)["near_duplicates"])) <= 10

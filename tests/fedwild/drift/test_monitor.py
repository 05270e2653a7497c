import numpy as np
import pytest

from fedwild.errors import InputError
from fedwild.monitoring.cases import UNLABELLED, Cases
from fedwild.monitoring.state import MonitorFile


def changed(cases, **columns):
    table = cases.table.copy()
    for name, values in columns.items():
        table[name] = values
    return Cases(table)


def test_of_200_stationary_streams_at_most_5_percent_ever_raise_an_alarm(world_of):
    alarms = 0
    for world in map(world_of, range(200)):
        monitor = world.begin()
        assert len(monitor.observe(world.draw(800), world.model).windows) == 8
        alarms += monitor.input_shift or monitor.concept_drift
    assert alarms <= 10


def test_two_swapped_labels_are_caught_within_two_windows_and_not_as_input_shift(world_of):
    caught = shifts = 0
    for world in map(world_of, range(40)):
        monitor = world.begin()
        monitor.inputs.windows = monitor.concept.windows = 10
        monitor.observe(world.draw(400, swap=True), world.model)
        caught, shifts = caught + monitor.concept_drift, shifts + monitor.input_shift
    assert (caught, shifts) == (40, 0)


def test_shifted_images_are_caught_without_labels_and_the_alarm_stands(world_of):
    world = world_of(0)
    monitor = world.begin(labelled=False)
    monitor.observe(world.draw(200, shift=1.5, labelled=False), world.model)
    [later] = monitor.observe(world.draw(200), world.model).windows
    assert (later["alarm"], monitor.input_shift, monitor.concept_drift) == (False, True, False)


def test_checks_through_a_file_equal_one_check_of_everything(world_of, tmp_path):
    world = world_of(1)
    file = MonitorFile(tmp_path, "a" * 64)
    with file.locked():
        file.save(world.begin())
    cases = world.draw(650, swap=True)
    at_once, daily = file.load().observe(cases, world.model).windows, []
    for end in (90, 90, 330, 650, 650):
        monitor = file.load()
        daily += monitor.observe(cases[:end], world.model).windows
        file.save(monitor)
    assert sorted(daily, key=str) == sorted(at_once, key=str)
    levels = [each["alpha"] for each in daily if each["test"] == "input"]
    assert levels == pytest.approx([0.025 / 2, 0.025 / 6, 0.025 / 12])
    assert (file.load().concept_drift, len(file.load().inputs.waiting)) == (True, 50)


def test_a_label_that_comes_later_counts_then_and_its_image_does_not_again(world_of):
    world = world_of(2)
    monitor, cases = world.begin(), world.draw(200)
    first = monitor.observe(changed(cases, label=UNLABELLED), world.model)
    second = monitor.observe(cases, world.model)
    assert (first[:3], second[:3]) == ((200, 0, 0), (0, 200, 0))


def test_copies_groups_and_the_reference_do_not_count_as_independent_cases(world_of):
    world = world_of(3)
    monitor, patients = world.begin(), np.arange(100) % 20
    batches = [
        world.reference,
        changed(world.draw(100), image=7),
        changed(world.draw(100), group=100 + patients),
        changed(world.draw(100), group=105 + patients),
    ]
    assert [monitor.observe(each, world.model).new for each in batches] == [0, 1, 20, 5]


def test_a_few_changed_labels_are_corrections_and_many_are_drift(world_of):
    world = world_of(4)
    monitor = world.begin()
    relabelled = changed(world.reference, label=(world.reference.labels + 1) % 10)
    assert monitor.observe(relabelled[:5], world.model).relabelled == 5
    assert not monitor.concept_drift
    monitor.observe(relabelled[:40], world.model)
    assert monitor.concept_drift


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-9], "damaged"),
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "damaged"),
        (lambda content: content.replace(b"a" * 64, b"a" * 63 + b"b"), "another model's"),
        (lambda content: content.replace(rb"format\": 1", rb"format\": 2"), "Upgrade"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(world_of, tmp_path, spoil, message):
    file = MonitorFile(tmp_path, "a" * 64)
    with file.locked():
        file.save(world_of(5).begin())
    assert MonitorFile(tmp_path, "b" * 64).load() is None
    file.path.write_bytes(spoil(file.path.read_bytes()))
    with pytest.raises(InputError, match=message):
        file.load()

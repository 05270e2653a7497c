"""The recorded gains, and what `fedwild list` and the plan make of them."""

import pytest
from homes import HOMES
from scipy import stats

from fedwild.discovery import METHODS, part_names
from fedwild.planning.compose import compose_config
from fedwild.planning.draft import SiteStatistics
from fedwild.planning.rules import plan_for
from fedwild_cli import home_results
from fedwild_cli.commands.catalog import NO_GAIN
from fedwild_cli.home_results import HomeResult

KEPT_ALL_THE_SAME = {"bn_recalibration", "early_stopping"}
"""docs/methods.md says why."""


def result(method, scores, baseline, aim="more"):
    return HomeResult(method, "home", "setting", "accuracy", "FedAvg", aim, scores, baseline)


@pytest.mark.parametrize("seeds", range(2, 7))
def test_noise_is_the_one_sided_interval_of_a_paired_t_test(seeds):
    scores, baseline = [61, 64, 58, 70, 66, 59][:seeds], [60, 60, 57, 62, 67, 51][:seeds]
    paired = stats.ttest_rel(scores, baseline, alternative="greater")
    found = result("moon", scores, baseline)
    low = sum(found.gains) / seeds - found.noise
    assert low == pytest.approx(paired.confidence_interval().low, abs=0.01)


def test_list_marks_only_methods_whose_gain_is_within_noise(command, monkeypatch):
    recorded = [
        result("moon", [61, 58, 62], [60, 60, 60]),
        result("fedprox", [65, 66, 64], [60, 60, 60]),
        result("temperature", [2, 3, 2], [9, 9, 9], "less"),
        result("quantise", [59, 59, 59], [60, 60, 60], "price"),
    ]
    monkeypatch.setattr(home_results, "home_results", lambda: recorded)
    lines = command("list")[1].splitlines()
    assert [line.split()[0] for line in lines if line.endswith(NO_GAIN)] == ["moon"]


def test_every_method_has_a_home_and_every_trial_a_result():
    trials = [
        (name, trial.arm.name, trial.title, trial.against.name)
        for name, home in HOMES.items()
        for trial in home.trials
    ]
    recorded = home_results.home_results()
    assert [(each.home, each.method, each.figure, each.against) for each in recorded] == trials
    assert {each.method for each in recorded} == set(part_names(METHODS))


@pytest.mark.parametrize("side", [32, 256])
@pytest.mark.parametrize("device", [{}, {"has_gpu": True}, {"level": 5}])
@pytest.mark.parametrize("asked", ["recipe=default", "recipe=private"])
def test_no_plan_turns_on_a_method_that_showed_no_gain(side, device, asked):
    sites = [SiteStatistics(400, side, **device)] * 3
    plan = plan_for(compose_config(["data.path=photos", asked]), sites)
    methods = [name for config in (plan.first, plan.config) if config for name in config.methods]
    assert set(filter(home_results.shows_no_gain, methods)) <= KEPT_ALL_THE_SAME

"""Benchmarks are too long for the test suite, but their overrides must stay valid."""

from pathlib import Path

import coloured_digits
import privacy_cost
import pytest
import scenarios
import tasks

from fedwild.planning.compose import compose_config

RUNS = {
    **{f"irm-{name}": own for name, own in coloured_digits.VARIANTS.items()},
    **{f"privacy-{name}": own for name, own in privacy_cost.METHODS.items()},
    **{
        f"task-{case}": tasks.overrides_of(case, Path("data"), pooled=False) for case in tasks.CASES
    },
    **{
        f"{name}-{run}": f"{scenario.shared} {own}".split()
        for name, scenario in scenarios.SCENARIOS.items()
        for run, own in scenario.runs.items()
    },
}


@pytest.mark.parametrize("name", RUNS)
def test_a_benchmark_run_composes_into_the_recipe_that_it_names(name):
    named = [each.removeprefix("recipe=") for each in RUNS[name] if each.startswith("recipe=")]
    assert [compose_config(RUNS[name]).recipe] == (named or ["default"])


def test_the_private_methods_are_compared_on_the_same_features():
    head, sgd = (compose_config(RUNS[f"privacy-{name}"]) for name in ("private_head", "dp_sgd"))
    assert "dp_sgd" in sgd.methods
    assert (head.model.pooling, head.data) == (sgd.model.pooling, sgd.data)
    assert (head.model.encoder, head.model.neck) == (sgd.model.encoder, sgd.model.neck)

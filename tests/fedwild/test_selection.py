from collections import Counter
from random import Random

import pytest

from fedwild.config.sections import RoundOptions
from fedwild.messages.protocol import Participant
from fedwild.selection import select

SITES = [
    Participant(name, 100, seconds=seconds) for name, seconds in (("a", 1), ("b", 2), ("c", 4))
]


def frequencies(name):
    rng, options = Random(0), RoundOptions(selection=name, sites=1)
    picks = Counter(select(SITES, options, rng)[0].name for _ in range(7000))
    return [picks[name] / 7000 for name in "abc"]


def test_random_selection_is_uniform():
    assert frequencies("random") == pytest.approx([1 / 3] * 3, abs=0.02)


def test_selection_by_speed_is_proportional_to_speed_and_so_starves_nobody():
    assert frequencies("by_speed") == pytest.approx([4 / 7, 2 / 7, 1 / 7], abs=0.02)


@pytest.mark.parametrize("name", ["random", "by_speed"])
def test_a_run_invites_that_many_sites_and_not_always_the_same(train, name):
    run = train("recipe=fedavg", "rounds=6", f"round.selection={name}", "round.sites=2")
    invited = [tuple(line["invited"]) for line in run.folder.metrics()]
    assert {len(names) for names in invited} == {2}
    assert len(set(invited)) > 1
    assert sum(site["rounds_joined"] for site in run.summary["sites"].values()) == 12

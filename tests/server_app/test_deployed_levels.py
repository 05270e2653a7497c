import pytest

from fedwild.messages.protocol import Profile
from fedwild.planning.compose import compose_config
from strategies.sites.exchange import SiteRecord

SPEEDS = {1: 10, 2: 20, 3: 40, 4: 50, 5: 100}


@pytest.mark.parametrize(
    ("prune_at", "budget", "deadline", "level", "seconds"),
    [
        ("server", 1, 601, 1, 300),
        ("server", 1, 599, 2, 150),
        ("server", 3, 9999, 3, 75),
        ("server", 1, 1, 5, 30),
        # The first of the three epochs is at full size.
        ("site", 1, 301, 3, 150),
    ],
)
def test_a_site_gets_the_widest_level_that_fits_its_budget_and_half_the_deadline(
    prune_at, budget, deadline, level, seconds
):
    overrides = [f"dapperfl.prune_at={prune_at}", f"round.deadline={deadline}", "train.epochs=3"]
    member = SiteRecord("a", count=1000)
    profile = Profile(name="a", level=budget, speeds=SPEEDS, memory_mb=512, cores=4)
    member.fit_to(profile, compose_config(["recipe=dapperfl", *overrides]))
    assert (member.level, member.seconds) == (level, pytest.approx(seconds))
    assert member.device == {"memory_mb": 512, "cores": 4, "images_per_second": SPEEDS[level]}

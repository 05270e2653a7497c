from collections import Counter

import pytest

from fedwild.data.sites import simulate
from fedwild.planning.compose import compose_config
from fedwild.tasks.classes.reader import LABELLED_IMAGES


def sites_of(recipe, data):
    config = compose_config([f"recipe={recipe}", f"data.path={data}", "data.image_size=12"])
    return simulate(config.data, config.seed, LABELLED_IMAGES).sites


@pytest.mark.parametrize(("recipe", "share"), [("dapperfl_digits", 0.01), ("dapperfl_office", 0.2)])
def test_dapperfls_experiments_deal_four_domains_to_ten_sites(recipe, share, stripes):
    sites = sites_of(recipe, stripes)
    assert sorted(Counter(site.domain for site in sites).values()) == [2, 2, 3, 3]
    for site in sites:
        peers = [each for each in sites if each.domain == site.domain]
        outside_test = 60 - sum(each.count("test") for each in peers)
        assert site.count("train") <= max(1, round(share * outside_test))
    assert max(site.count("train") for site in sites) >= int(share * 48)


@pytest.mark.parametrize(
    ("recipe", "method", "model"),
    [
        ("dapperfl_digits", "dapperfl", "resnet10"),
        ("dapperfl_office", "dapperfl", "resnet18"),
        ("foogd_cifar10", "foogd", "wide_resnet"),
    ],
)
def test_an_experiment_is_its_methods_recipe_at_the_papers_size(recipe, method, model):
    full, plain = (compose_config([f"recipe={name}"]) for name in (recipe, method))
    assert (full.methods, full.train) == (plain.methods, plain.train)
    assert (full.rounds, full.train.epochs, full.data.image_size) == (100, 5, 32)
    assert (full.model.name, full.model.width, full.model.neck) == (model, 1, None)


def test_a_chosen_model_replaces_the_papers():
    assert compose_config(["recipe=foogd_cifar10", "model=small_cnn"]).model.name == "small_cnn"

"""What is planned for which sites, and that the user's overrides beat it."""

import pytest

from fedwild.config.schema import Config
from fedwild.errors import InputError
from fedwild.planning.compose import compose_config, overrides_for
from fedwild.planning.draft import SiteStatistics
from fedwild.planning.rules import plan_for

PHOTOS = [SiteStatistics(400, 256), SiteStatistics(300, 181)]
THUMBNAILS = [SiteStatistics(900, 32), SiteStatistics(100, 256)]
FLEET = [SiteStatistics(400, 256), SiteStatistics(400, 256, level=3)]
GPUS = [site._replace(has_gpu=True) for site in PHOTOS]
DINO, RESNET = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
LIGHT = "timm/mobilenetv3_large_100.ra_in1k"


def plan(sites, *overrides):
    return plan_for(compose_config(["data.path=photos", *overrides]), sites)


def outline(config):
    model = config.model.encoder if config.model.name == "pretrained" else config.model.name
    return model, config.data.image_size, config.rounds


@pytest.mark.parametrize(
    ("sites", "overrides", "expected", "methods"),
    [
        (PHOTOS, "", (DINO, 168, 0), "closed_form foogd dp_descriptors"),
        ([SiteStatistics(400, 64)], "", (DINO, 112, 0), "closed_form"),
        ([SiteStatistics(30_000, 512)], "", (DINO, 112, 0), "closed_form"),
        ([SiteStatistics(400, None)], "", (DINO, 168, 0), "closed_form"),
        (FLEET, "", (LIGHT, 168, 0), "closed_form foogd dp_descriptors"),
        (FLEET, "effort=thorough", (RESNET, 112, 12), "dapperfl"),
        (FLEET, "methods=[dapperfl]", (RESNET, 112, 12), "dapperfl foogd dp_descriptors"),
        (PHOTOS, "recipe=secure", (DINO, 168, 0), "closed_form secure_sum"),
        (FLEET, "without=[foogd,closed_form] train.optimizer=sgd", (RESNET, 112, 12), "dapperfl"),
        (FLEET, "recipe=secure", (LIGHT, 168, 0), "closed_form secure_sum"),
        (FLEET, "recipe=secure methods=[dapperfl]", (RESNET, 112, 12), "dapperfl secure_sum"),
        (PHOTOS, "recipe=private", (DINO, 168, 0), "private_head dp_statistics"),
        (THUMBNAILS, "recipe=private", ("hog", 32, 20), "dp_sgd dp_statistics"),
        (PHOTOS, "recipe=private rounds=5", ("hog", 32, 5), "dp_sgd"),
        (PHOTOS, "rounds=3", (DINO, 168, 3), "closed_form group_dro early_stopping"),
        (PHOTOS, "methods=[fedprox]", (DINO, 168, 12), "closed_form fedprox"),
        (PHOTOS, "methods=[random_geometry]", (RESNET, 112, 12), "random_geometry"),
        (PHOTOS, "data.image_size=224", (DINO, 224, 0), "closed_form"),
        (PHOTOS, "data.image_size=128", (RESNET, 128, 0), "closed_form"),
        (PHOTOS, "data.image_size=24", ("small_cnn", 24, 16), "dapperfl"),
        (PHOTOS, "model=resnet18", ("resnet18", 32, 16), "dapperfl"),
        (PHOTOS, "model.encoder=./mine", ("./mine", 168, 0), "closed_form"),
        (PHOTOS, "without=[dapperfl,group_dro]", (DINO, 168, 0), "closed_form"),
        (PHOTOS, "without=[closed_form]", (RESNET, 112, 12), "group_dro"),
        (THUMBNAILS, "rounds=3", ("small_cnn", 32, 3), "group_dro"),
        (PHOTOS, "recipe=scratch", ("small_cnn", 32, 16), "dapperfl"),
        ([], "", ("small_cnn", 32, 16), "group_dro dapperfl foogd dp_descriptors"),
    ],
)
def test_the_plan_suits_the_sites_and_the_overrides(sites, overrides, expected, methods):
    planned = plan(sites, *overrides.split())
    assert (outline(planned.config), planned.first) == (expected, None)
    assert planned.config.methods.keys() >= set(methods.split())
    assert planned.config.plan_around is None
    assert all(choice["reason"] for choice in planned.choices.values())


@pytest.mark.parametrize(
    ("sites", "overrides", "first", "then"),
    [
        ([SiteStatistics(100, 32)], [], (DINO, 112, 0), ("small_cnn", 32, 48)),
        ([SiteStatistics(2000, 32)], [], (DINO, 112, 0), ("small_cnn", 32, 32)),
        ([SiteStatistics(9000, 32)], [], (DINO, 112, 0), ("small_cnn", 32, 16)),
        (GPUS, [], (DINO, 224, 0), (DINO, 224, 12)),
        (PHOTOS, ["effort=thorough"], (DINO, 224, 0), (DINO, 224, 12)),
    ],
)
def test_a_second_model_is_tried_only_where_it_may_win(sites, overrides, first, then):
    planned = plan(sites, *overrides)
    assert (outline(planned.first), outline(planned.config)) == (first, then)
    assert planned.config.methods.keys() >= {"group_dro", "early_stopping", "foogd"}
    assert plan(GPUS, "effort=standard").first is None


@pytest.mark.parametrize(
    ("sites", "overrides", "prune_at"),
    [
        (FLEET, [], "server"),
        (FLEET[1:], [], "site"),
        (FLEET, ["dapperfl.prune_at=site"], "site"),
        (FLEET, ["recipe=secure"], "site"),
    ],
)
def test_a_weak_site_gets_only_its_slice_wherever_that_can_work(sites, overrides, prune_at):
    options = plan(sites, "methods=[dapperfl]", *overrides).config.methods["dapperfl"]
    assert options.prune_at == prune_at
    assert (options.slices == "strongest") == ("recipe=secure" in overrides)


def test_each_choice_is_the_configs_value():
    planned = plan(PHOTOS, "data.image_size=224", "seed=4", "foogd.sigma=0.2")
    choices, config = planned.choices, planned.config
    assert choices["data.image_size"] == {"value": 224, "reason": "You set it."}
    assert choices["methods"]["value"] == list(config.methods)
    assert (config.seed, config.data.path, config.methods["foogd"].sigma) == (4, "photos", 0.2)


def test_a_simulation_has_one_unpruned_site_for_each_domain_unless_told_otherwise():
    def shape(*overrides):
        config = compose_config(overrides)
        return config.data.sites_per_domain, config.sites.levels

    assert shape("data.path=x") == shape("data.path=x", "task=detection") == (1, [1])
    assert shape("data.path=x", "data.sites_per_domain=3", "sites.levels=[1,4]") == (3, [1, 4])
    assert shape() == shape("data.path=x", "recipe=scratch") == (2, [1, 2, 3, 4, 5])


def test_a_private_plan_keeps_the_users_epsilon():
    config = plan(PHOTOS, "recipe=private", "dp_sgd.epsilon=2").config
    assert config.methods["private_head"].epsilon == 2


def test_scratch_is_the_default_as_the_demo_runs_it():
    demo = plan_for(compose_config(), []).config.to_document()
    assert demo | {"recipe": "scratch"} == compose_config(["recipe=scratch"]).to_document()


def test_a_planned_config_is_not_planned_again():
    config = plan(PHOTOS).config
    assert plan_for(Config.from_document(config.to_document()), FLEET).config == config
    assert compose_config(overrides_for(config)) == config


def test_effort_is_refused_where_nothing_is_planned():
    with pytest.raises(InputError, match="effort steers a plan"):
        compose_config(["recipe=fedavg", "effort=thorough"])


def test_sites_are_not_told_the_overrides():
    asked = compose_config(["model.encoder=/srv/secret/encoder"])
    assert asked.for_deployed_sites().plan_around == []


@pytest.mark.parametrize("recipe", ["default", "secure", "private"])
@pytest.mark.parametrize("override", [f"model.encoder={DINO}", "model.frozen=true"])
def test_repeating_the_plans_own_choice_changes_nothing(recipe, override):
    assert (
        plan(PHOTOS, f"recipe={recipe}", override).config == plan(PHOTOS, f"recipe={recipe}").config
    )


def test_an_unfrozen_encoder_is_fine_tuned():
    config = plan(PHOTOS, "model.frozen=false", f"model.encoder={RESNET}").config
    assert (config.model.name, config.model.frozen, outline(config)[0]) == (
        "pretrained",
        False,
        RESNET,
    )


def test_only_a_plan_that_stops_early_says_so():
    planned = plan(PHOTOS, "methods=[group_dro]")
    assert "early_stopping" not in planned.config.methods
    assert "validation" not in planned.choices["rounds"]["reason"]


def annotated(side, object_size, sites=2, **changes):
    site = SiteStatistics(100, side, trained_on=60, object_size=object_size, **changes)
    return [site] * sites


@pytest.mark.parametrize(
    ("task", "sites", "overrides", "expected"),
    [
        ("segmentation", annotated(256, 0.12), "", (DINO, True, 224, None)),
        ("segmentation", annotated(256, 0.04), "", (DINO, True, 336, None)),
        ("segmentation", annotated(724, 0.005), "", ("unet_encoder", False, 736, 64)),
        ("segmentation", annotated(4096, 0.005), "", ("unet_encoder", False, 1024, 64)),
        ("segmentation", annotated(181, 0.005), "", (DINO, True, 336, None)),
        ("segmentation", annotated(256, 0.12, level=5), "", (LIGHT, True, 224, None)),
        ("segmentation", annotated(256, 0.02, has_gpu=True), "", (DINO, True, 672, None)),
        ("segmentation", annotated(256, 0.12), "data.image_size=256", (RESNET, True, 256, None)),
        ("segmentation", annotated(256, 0.12), "methods=[dapperfl]", (RESNET, False, 192, None)),
        ("segmentation", annotated(256, 0.12), "model.frozen=false", (RESNET, False, 192, None)),
        ("segmentation", annotated(256, 0.12), "without=[refits]", (DINO, True, 224, None)),
        (
            "segmentation",
            annotated(256, 0.12),
            "data.image_size=64",
            ("unet_encoder", False, 64, None),
        ),
        ("segmentation", annotated(256, 0.12), "model=deeplabv3", ("resnet10", False, 96, None)),
        ("segmentation", annotated(32, 0.12), "", ("unet_encoder", False, 96, None)),
        ("detection", annotated(724, 0.06), "", (DINO, True, 336, None)),
        ("detection", annotated(724, 0.06), "methods=[pseudo_labels]", (DINO, True, 336, None)),
        ("detection", annotated(2048, 0.01), "", (RESNET, False, 1024, 256)),
        ("detection", annotated(724, 0.06, sites=3), "recipe=secure", (DINO, True, 336, None)),
        ("pose", annotated(181, None), "", (DINO, True, 224, None)),
        ("depth", annotated(181, None), "", (DINO, True, 224, None)),
        ("edge_texture", annotated(181, None), "", ("unet_encoder", False, 64, None)),
        ("reid", annotated(128, None), "", (RESNET, True, 112, None)),
        ("face", annotated(128, None), "whitening.floor=1", (RESNET, True, 112, None)),
        ("face", annotated(128, None), "rounds=4", ("small_cnn", False, 32, None)),
        ("face", annotated(128, None), "without=[whitening]", ("small_cnn", False, 32, None)),
    ],
)
def test_other_tasks_are_planned_from_their_objects(task, sites, overrides, expected):
    config = plan(sites, f"task={task}", *overrides.split()).config
    model = config.model
    encoder = model.encoder if model.backbone_name == "pretrained" else model.backbone_name
    assert (encoder, model.is_frozen, config.data.image_size, model.tile) == expected
    assert ("secure_sum" in config.methods) == ("secure" in overrides)


def test_a_lone_site_is_planned_nothing_that_compares_sites():
    alone, together = (plan(annotated(256, 0.1, n), "task=detection").config for n in (1, 2))
    assert together.methods.keys() - alone.methods.keys() == {"group_dro", "refits"}

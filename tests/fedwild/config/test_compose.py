import pytest

from fedwild.config.schema import Config
from fedwild.discovery import part_names
from fedwild.errors import InputError
from fedwild.planning.compose import compose_config, overrides_for, preset_names


@pytest.mark.parametrize("recipe", preset_names("recipe"))
def test_every_recipe_composes_and_survives_the_trip_to_a_site(recipe):
    config = compose_config([f"recipe={recipe}"])
    assert config.recipe == recipe
    assert Config.from_document(config.to_document()) == config


@pytest.mark.parametrize(
    "overrides",
    [
        *(f"recipe={name}" for name in preset_names("recipe")),
        "task=detection model=faster_rcnn without=[foogd] train.max_grad_norm=null",
        "task=depth recipe=fedavg model.backbone=pretrained model.encoder=facebook/dinov2-small",
        "data.image_size=96 model=small_cnn",
        "data.path=/photos sites.levels=[1,2,3,4,5] data.sites_per_domain=2 rounds=16",
        "data.image_size=96 methods=[moon] dapperfl.dar_weight=0 sites.levels=[5] classes=[a,b]",
        "recipe=fedavg methods=[dp_sgd] without=[calibration]",
    ],
)
def test_a_config_is_composed_again_from_its_overrides(overrides):
    config = compose_config(overrides.split())
    assert compose_config(overrides_for(config)) == config


def test_a_configs_overrides_name_only_what_differs_from_its_presets():
    assert overrides_for(compose_config(["rounds=3"])) == ["recipe=default", "rounds=3"]


def test_the_default_recipe_has_the_four_methods_and_fedavg_has_none():
    main = {"group_dro", "dapperfl", "foogd", "dp_descriptors", "random_conv"}
    assert main <= compose_config().methods.keys()
    assert not main & compose_config(["recipe=fedavg"]).methods.keys()


def test_the_baseline_gets_the_default_recipes_model_and_training():
    default, fedavg = compose_config(), compose_config(["recipe=fedavg"])
    assert (default.model, default.train, default.rounds) == (
        fedavg.model,
        fedavg.train,
        fedavg.rounds,
    )


def test_methods_are_added_and_removed_in_any_order_to_the_same_effect():
    first = compose_config(["recipe=fedavg", "methods=[foogd,group_dro]", "foogd.sigma=0.3"])
    second = compose_config(["recipe=fedavg", "foogd.sigma=0.3", "methods=[group_dro,foogd]"])
    assert list(first.methods.items()) == list(second.methods.items())
    assert first.methods["foogd"].sigma == 0.3
    assert "dapperfl" not in compose_config(["without=[dapperfl]"]).methods


def test_the_model_suits_the_image_size_unless_one_is_named():
    assert compose_config(["model.width=2"]).model.name == "small_cnn"
    assert compose_config(["data.image_size=128"]).model.name == "resnet18"
    named = compose_config(["data.image_size=128", "model=resnet10", "model.width=0.5"]).model
    assert (named.name, named.width) == ("resnet10", 0.5)


def test_the_users_model_replaces_the_recipes():
    assert compose_config(["recipe=private"]).model.name == "hog"
    assert compose_config(["recipe=private", "model=resnet10"]).model.name == "resnet10"


def test_every_model_preset_has_a_backbone():
    assert set(preset_names("model")) == {
        *part_names("models.backbones"),
        *part_names("models.architectures"),
        "pretrained",
    }


@pytest.mark.parametrize(
    "text", ["my photos (2), é", "1.50", "007", "true", "${oc.env:HOME}", "a=b"]
)
def test_paths_and_names_stay_text(text):
    data = compose_config([f"data.path={text}", f"data.holdout={text}"]).data
    assert (data.path, data.holdout) == (text, text)


def test_overrides_apply_on_top_of_a_stored_config():
    stored = compose_config(["recipe=dapperfl", "seed=4"])
    changed = compose_config(["rounds=2", "methods=[random_conv]"], stored)
    assert (changed.seed, changed.rounds, changed.train) == (4, 2, stored.train)
    assert set(changed.methods) == {*stored.methods, "random_conv"}


def test_dp_sgd_swaps_batch_norm_out():
    assert compose_config(["recipe=fedavg", "methods=[dp_sgd]"]).model.norm == "group"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("round=3", "'round' is a group of keys"),
        ("rounsd=3", "Unknown key 'rounsd'. Did you mean 'rounds'?"),
        ("ronds=3", "Unknown key 'ronds'. Did you mean 'rounds'?"),
        ("data.holdot=x", "Unknown key 'data.holdot'. Did you mean 'holdout'?"),
        ("foogd.sigmas=1", "Unknown key 'foogd.sigmas'. Did you mean 'sigma'?"),
        ("rounds.x=1", "rounds"),
        ("recipe=fedav", "Unknown recipe 'fedav'. Did you mean 'fedavg'?"),
        ("model=vgg", "Unknown model 'vgg'. Choose from: deeplabv3, faster_rcnn"),
        ("model.name=vgg", "Unknown model 'vgg'"),
        ("task=poetry", "Unknown task 'poetry'"),
        ("methods=[fogd]", "Unknown method 'fogd'. Did you mean 'foogd'?"),
        ("methods=a,b", "write methods=[a,b]"),
        ("without=[dp_sgd]", "the run has no such method"),
        ("rounds", "Write key=value"),
        ("rounds=-1", "rounds=-1 is not valid"),
        ("rounds=[", "Cannot read 'rounds=['"),
        ("train.lr=nan", "train.lr=nan is not valid"),
        ("sites.levels=[6]", "sites.levels=6 is not valid"),
        ("recipe=fedavg foogd.sigma=1", "Add methods=[foogd]"),
        ("round.selection=random", "Set round.sites=N"),
        ("round.selection=fast", "Unknown round.selection 'fast'"),
        ("model.neck=null", "Set model.neck=128"),
        ("foogd.schedule=interleaved", "Set foogd.schedule=frozen"),
        ("dapperfl.prune_at=server", "recipe=edge"),
        ("recipe=group_dro group_dro.groups=descriptors", "Add methods=[dp_descriptors]"),
        ("methods=[dp_sgd]", "foogd mixes a batch"),
        ("recipe=private model.norm=batch", "Set model.norm=group"),
        ("recipe=private methods=[calibration]", "Add without=[calibration]"),
        ("recipe=private without=[dp_sgd]", "Add methods=[dp_sgd]"),
        ("recipe=edge methods=[secure_sum]", "Set dapperfl.prune_at=site"),
        ("methods=[sliced_wasserstein]", "Add methods=[secure_sum]"),
    ],
)
def test_a_mistake_gets_one_line_with_its_cause_and_remedy(overrides, message):
    with pytest.raises(InputError) as error:
        compose_config(overrides.split())
    assert message in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.resolved=null", "cannot be set"),
        ("model.resolved.features=3", "cannot be set"),
        ("dp_descriptors.encoder=resnet18", "such as timm/"),
        ("dp_descriptors.encoder=timm/../weights", "such as timm/"),
    ],
)
def test_an_encoder_is_named_in_one_way(override, message):
    with pytest.raises(InputError, match=message):
        compose_config([override])

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

import fedwild
from client_app.encoding import feature_cache
from fedwild.data.domain import Selected
from fedwild.data.scoring import scoring_sets
from fedwild.encoders import backbones, store
from fedwild.errors import InputError
from fedwild.messages import wire
from fedwild.model_spec import ModelSpec
from fedwild.planning.compose import compose_config, with_encoder
from fedwild.runs.trained_model import TrainedModel
from fedwild.training.task import to_images
from models.encoders import Encoder

IMAGES = torch.rand(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))
TUNED = ("recipe=fedavg", "model=pretrained", "model.frozen=false")


def model_spec(folder, *overrides):
    chosen = ["recipe=fedavg", "model=pretrained", f"model.encoder={folder}", "data.image_size=12"]
    return ModelSpec.of(with_encoder(compose_config([*chosen, *overrides])), 3)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """A folder as timm publishes one."""
    folder = tmp_path_factory.mktemp("resnet")
    save_file(timm.create_model("test_resnet").state_dict(), folder / "model.safetensors")
    about = {"architecture": "test_resnet", "pretrained_cfg": {"mean": [0.1] * 3, "std": [2] * 3}}
    (folder / "config.json").write_text(json.dumps(about))
    return folder


def dinov2_by_hand(weights, images):
    def layer(name, apply, values, *arguments, **options):
        parameters = {kind: weights[f"{name}.{kind}"] for kind in ("weight", "bias")}
        return apply(values, *arguments, **parameters, **options)

    def norm(name, tokens):
        return layer(name, functional.layer_norm, tokens, [16], eps=1e-6)

    def attend(name, tokens):
        heads = [
            layer(f"{name}.attention.{each}", functional.linear, tokens).unflatten(2, (2, 8))
            for each in ("query", "key", "value")
        ]
        mixed = functional.scaled_dot_product_attention(*(each.transpose(1, 2) for each in heads))
        return layer(f"{name}.output.dense", functional.linear, mixed.transpose(1, 2).flatten(2))

    patches = layer("embeddings.patch_embeddings.projection", functional.conv2d, images, stride=4)
    tokens = torch.cat([weights["embeddings.cls_token"].expand(2, 1, 16), patches.flatten(2).mT], 1)
    tokens = tokens + weights["embeddings.position_embeddings"]
    for block in ("encoder.layer.0", "encoder.layer.1"):
        attended = attend(f"{block}.attention", norm(f"{block}.norm1", tokens))
        tokens = tokens + weights[f"{block}.layer_scale1.lambda1"] * attended
        hidden = layer(f"{block}.mlp.fc1", functional.linear, norm(f"{block}.norm2", tokens))
        mapped = layer(f"{block}.mlp.fc2", functional.linear, functional.gelu(hidden))
        tokens = tokens + weights[f"{block}.layer_scale2.lambda1"] * mapped
    return norm("layernorm", tokens)[:, 0]


def test_a_dinov2_checkpoint_computes_what_its_own_layout_says(tiny_encoder):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    expected = dinov2_by_hand(load_file(tiny_encoder / "model.safetensors"), (IMAGES - mean) / std)
    model = model_spec(tiny_encoder, "model.frozen=false").initialised(0).eval()
    torch.testing.assert_close(model(IMAGES).features, expected, atol=1e-4, rtol=0)


def test_a_timm_checkpoint_computes_what_timm_does(resnet):
    reference = timm.create_model("test_resnet").eval()
    reference.load_state_dict(load_file(resnet / "model.safetensors"))
    reference.reset_classifier(0)
    expected = reference((IMAGES - 0.1) / 2)
    features = model_spec(resnet).initialised(0).train()(IMAGES).features
    torch.testing.assert_close(features, functional.layer_norm(expected, expected.shape[1:]))


def test_a_frozen_encoder_sees_each_image_once_and_never_travels(train, monkeypatch, tmp_path):
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path))
    seen, forward = [], Encoder.forward
    monkeypatch.setattr(
        Encoder, "forward", lambda *c: seen.append(len(c[1].unique(dim=0))) or forward(*c)
    )
    run = train("recipe=pretrained")
    # The encoder is first tried on a blank image.
    assert sum(seen) == 4 * 60 + 1
    train("recipe=pretrained", "data.holdout=rust", "seed=1")
    assert sum(seen) == 4 * 60 + 1
    assert {name.split(".")[0] for name in run.messages("train")[0][2]["weights"]} == {
        "neck",
        "head",
    }


def test_an_images_features_do_not_depend_on_its_company_or_on_the_cache(train, stripes, tmp_path):
    trained = TrainedModel.load(train("recipe=pretrained").folder)
    config, cpu = trained.config, torch.device("cpu")
    [site] = scoring_sets(stripes / "zoo", config.data, config.task_options.reader())
    images, encoder = site.examples("test", trained.classes), config.model.frozen_encoder

    def features(cache, rows, threads):
        store.put(store.read(encoder), tmp_path / cache)
        own = feature_cache(encoder, trained.model_spec, tmp_path / cache, cpu, threads)
        return own.features_of(Selected(images, np.array(rows), images.labels[rows]))

    together, some = features("a", range(60), 2), [41, 3, 3, 17]
    assert together[some].equal(features("b", some, 1))
    assert together.equal(features("b", range(60), 1))
    plain = trained.model_spec.backbone().features(to_images(images.pixels(np.arange(60)), cpu))
    torch.testing.assert_close(together, plain, atol=1e-4, rtol=1e-4)


def test_a_run_folder_predicts_on_a_machine_without_the_encoder(
    train, stripes, monkeypatch, tmp_path
):
    run = train("recipe=pretrained", "rounds=6")
    monkeypatch.setenv("FEDWILD_CACHE", str(tmp_path / "cache"))
    backbones._shared.cache_clear()
    copy = shutil.copytree(run.folder.path, tmp_path / "copy")
    (copy / "encoder.safetensors").rename(tmp_path / "aside")
    with pytest.raises(InputError, match=r"encoder\.safetensors is missing"):
        fedwild.load(copy)
    (tmp_path / "aside").rename(copy / "encoder.safetensors")
    paths = sorted((stripes / "zoo").glob("*/*.png"))
    labels = [each["label"] for each in fedwild.load(copy).predict(paths)]
    right = sum(label == path.parent.name for label, path in zip(labels, paths, strict=True))
    assert right / 60 == pytest.approx(run.summary["domains"]["zoo"]["metrics"]["accuracy"])


def test_fine_tuning_starts_from_the_checkpoint_and_moves_it_gently(train, resnet):
    settings = (
        *TUNED,
        f"model.encoder={resnet}",
        "rounds=1",
        "train.epochs=1",
        "train.max_steps=1",
    )
    name, published = "backbone.encoder.network.bn1.bias", load_file(resnet / "model.safetensors")
    moves = [
        train(*settings, f"train.encoder_lr_share={share}").weights[name] - published["bn1.bias"]
        for share in (1, 0.1)
    ]
    assert moves[0].any()
    torch.testing.assert_close(moves[1], moves[0] / 10, atol=1e-7, rtol=1e-3)


def test_a_weak_site_gets_and_trains_only_its_slice_of_a_transformer(
    train, tiny_encoder, monkeypatch
):
    settings = [
        *TUNED,
        f"model.encoder={tiny_encoder}",
        "without=[mahalanobis,calibration]",
        "rounds=1",
    ]
    settings += ["methods=[dapperfl]", "dapperfl.prune_at=server", "sites.levels=[1,3]"]
    with pytest.raises(InputError, match="49% of its weights are in layers of fixed width"):
        train(*settings)
    monkeypatch.setattr("fedwild.model_spec.MOST_UNPRUNABLE", 0.5)
    run = train(*settings)
    name = "backbone.encoder.network.blocks.0.attn.qkv.weight"
    shapes = [
        [each["weights"][name].shape for each in (got, sent)]
        for _, got, sent in run.messages("train")
    ]
    assert shapes[:2] == [[(48, 16)] * 2, [(24, 16)] * 2]
    assert run.summary["sites"]["paper-0"]["rounds_joined"] == 1


def test_a_fine_tuned_resnet_is_pruned(train, tmp_path):
    about = {"architecture": "resnet10t"}
    save_file(timm.create_model("resnet10t").state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(about))
    pruning = ("methods=[dapperfl]", "sites.levels=[1,5]", "rounds=1", "data.max_per_site=4")
    run = train(*TUNED, f"model.encoder={tmp_path}", *pruning, "without=[mahalanobis,calibration]")
    full, narrow, _ = (len(wire.encode(sent)) for *_, sent in run.messages("train"))
    assert narrow / full == pytest.approx(0.2, abs=0.03)

    child = compose_config(["model.level=5", "without=[dapperfl]"], run.folder.config())
    sizes = [
        sum(each.numel() for each in ModelSpec.of(config, 3).skeleton().parameters())
        for config in (child, run.folder.config())
    ]
    assert sizes[0] / sizes[1] == pytest.approx(0.2, abs=0.03)


@pytest.fixture(scope="module")
def fleet(train):
    """The sites do not move the model, so that a slice's own changes would show."""
    return train("recipe=fleet", "sites.levels=[1,3,5]", "train.lr=1e-12")


def test_a_weak_site_of_a_fleet_is_never_sent_more_than_its_slice(fleet):
    sizes = {}
    for request, asked, _ in fleet.traffic:
        size = sum(each.numel() for each in wire.decode(asked).get("weights", {}).values())
        sizes[request["site"]] = max(size, sizes.get(request["site"], 0))
    shares = [sizes[name] / sizes["dusk-0"] for name in ("paper-0", "rust-0")]
    assert shares == pytest.approx([0.6, 0.2], abs=0.04)
    assert [request["site"] for request, *_ in fleet.messages("dapperfl.measure")] == ["dusk-0"]
    assert "input_moments" in fleet.summary["privacy"]["not_covered_by_dp"]


def test_neither_reconstruction_nor_batch_statistics_reach_the_full_model(fleet):
    torch.testing.assert_close(fleet.weights, fleet.messages("train")[0][1]["weights"])


def test_a_site_that_reconstructs_its_own_slice_sends_neither_that_nor_its_moments(train):
    run = train("recipe=fleet", "dapperfl.prune_at=site", "sites.levels=[3,5]", "train.lr=1e-12")
    torch.testing.assert_close(run.weights, run.messages("train")[0][1]["weights"])
    assert [site["rounds_joined"] for site in run.summary["sites"].values()] == [2, 2, 2]
    assert not run.messages("dapperfl.measure")


def test_sites_that_prune_for_themselves_resume_with_the_same_slices(
    train_and_resume, same_weights
):
    own = "recipe=fleet", "dapperfl.prune_at=site", "without=[foogd,mahalanobis,temperature]"
    assert same_weights(*(run.weights for run in train_and_resume(*own)))


def test_a_tuned_encoders_skeleton_takes_no_memory(fleet):
    skeleton = ModelSpec.of(fleet.folder.config(), 3).skeleton()
    assert all(each.is_meta for each in skeleton.parameters())


def test_a_level_starts_as_the_slice_that_the_fleets_weak_site_had(fleet):
    from server_app.parent import Parent

    child = compose_config(["model.level=5"], fleet.folder.config())
    [sent] = [got for asked, got, _ in fleet.messages("evaluate") if asked["level"] == 5]
    start = Parent(str(fleet.folder.path), child, simulated=True).weights()
    torch.testing.assert_close(start, sent["weights"], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", b"[1", "needs a sound config.json"),
        ("config.json", b'{"model_type": "bert"}', "neither a timm model nor DINOv2"),
        ("config.json", b'{"model_type": "dinov2"}', "neither a timm model nor DINOv2"),
        ("config.json", b'{"architecture": "test_efficientnet"}', "do not fit its architecture"),
        ("model.safetensors", b"version https://git-lfs", "needs a sound config.json"),
    ],
)
def test_a_bad_folder_is_refused_with_the_cause(resnet, tmp_path, file, content, message):
    folder = shutil.copytree(resnet, tmp_path / "copy")
    (folder / file).write_bytes(content)
    with pytest.raises(InputError, match=message):
        model_spec(folder)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"model_args": {"act_layer": "gelu"}}, "cannot follow model_args.act_layer"),
        ({"model_args": {"wings": 2}}, "timm cannot build test_resnet"),
        ({"pretrained_cfg": {"mean": [0.5]}}, "cannot follow pretrained_cfg.mean"),
        ({"pretrained_cfg": {"mean": [0, 0, float("nan")]}}, "cannot follow pretrained_cfg.mean"),
        ({"pretrained_cfg": {"std": [0, 1, 1]}}, "cannot follow pretrained_cfg.std"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(resnet, tmp_path, stated, message):
    folder = shutil.copytree(resnet, tmp_path / "copy")
    (folder / "config.json").write_text(json.dumps({"architecture": "test_resnet", **stated}))
    with pytest.raises(InputError, match=message):
        model_spec(folder)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["methods=[random_conv]"], "sees each image once"),
        (["methods=[dapperfl]"], "frozen encoder cannot be pruned"),
        (["model.level=3"], "frozen encoder cannot be narrowed"),
        (["data.image_size=13"], "Try 16"),
        (["model=small_cnn"], "apply to a pretrained encoder"),
        (["model.encoder=/no/such/folder"], "there is no folder"),
    ],
)
def test_what_an_encoder_cannot_do_is_refused(tiny_encoder, overrides, message):
    with pytest.raises(InputError, match=message):
        model_spec(tiny_encoder, *overrides)


def test_a_run_starts_from_one_with_the_same_encoder_wherever_it_lies(
    train, tiny_encoder, resnet, tmp_path
):
    parent = f"start_from={train('recipe=pretrained').folder.path}"
    moved = shutil.copytree(tiny_encoder, tmp_path / "moved")
    assert train("recipe=pretrained", parent, f"model.encoder={moved}").summary["parent"]
    with pytest.raises(InputError, match=r"It has model\.encoder=vit_small"):
        train("recipe=pretrained", parent, f"model.encoder={resnet}")

"""The solved score model, against known mixtures, autograd and gradient descent on its loss."""

import itertools
import json

import pytest
import torch
from PIL import Image
from torch.distributions import Categorical, MixtureSameFamily, MultivariateNormal

from client_app.methods.foogd import denoising_losses
from fedwild.data.sites import simulate
from fedwild.errors import InputError
from fedwild.messages.wire import add_into, scalars
from fedwild.planning.compose import compose_config
from fedwild.runs.folder import RunFolder
from fedwild.runs.predictor import Predictor
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.training.discriminant import feature_sums
from fedwild.trust.guard import Guard
from fedwild.trust.metrics import auroc
from fedwild.trust.readings import Reading
from fedwild.trust.score_mixture import ScoreMixture, corrections, solve_mixture, stopped
from models.score_network import on_sphere

SIGMA = 0.5
RECIPE = ("recipe=closed_form", "rounds=0")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def sample(centres, sizes, widths=1.0):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return centres[labels] + widths * torch.randn(len(labels), centres.shape[1]), labels


def solved(points, labels):
    return solve_mixture(feature_sums(points, labels, int(labels.max()) + 1, 10), SIGMA)


def true_score(centres, covariance, points):
    blurred = MultivariateNormal(centres, covariance + SIGMA**2 * torch.eye(len(covariance)))
    density = MixtureSameFamily(Categorical(torch.ones(len(centres))), blurred)
    points = points.clone().requires_grad_()
    return torch.autograd.grad(density.log_prob(points).sum(), points)[0]


@pytest.mark.parametrize("directions", [0, 2])
def test_the_score_is_the_gradient_of_the_log_density(directions):
    centres, points = torch.randn(3, 6), torch.randn(50, 6)
    axes = torch.linalg.qr(torch.randn(6, 6)).Q
    variances = torch.tensor([4.0, 2.0][:directions] + [0.3] * (6 - directions))
    covariance = axes.T * variances @ axes
    model = {"centres": centres, "axes": axes[:directions], "variances": variances[:directions]}
    model |= {"total_variance": variances.sum(), "shares": torch.ones(3) / 3}
    mixture = ScoreMixture(model | {"sigma": torch.tensor(SIGMA)})
    expected = true_score(centres, covariance, points)
    torch.testing.assert_close(mixture(points), expected, atol=1e-4, rtol=1e-4)
    far = 10 * points
    expected = true_score(centres, covariance, far).norm(dim=1)
    torch.testing.assert_close(mixture.score_norm(far), expected, atol=1e-4, rtol=1e-4)
    offsets = points[:, None] - centres
    squares = (offsets @ (covariance + SIGMA**2 * torch.eye(6)).inverse() * offsets).sum(dim=2)
    torch.testing.assert_close(mixture.log_distance(points), (squares.amin(dim=1) / 6).log())


def test_sites_with_few_of_each_others_classes_find_the_known_mixture():
    centres, widths, total = 2 * torch.randn(3, 8), torch.tensor([3, 2, *[0.5] * 6]), {}
    for sizes in ([6000, 3, 0], [0, 6000, 5], [2, 0, 6000]):
        add_into(total, feature_sums(*sample(centres, sizes, widths), 3, least=10))
    points = sample(centres, [100] * 3, widths)[0]
    expected = true_score(centres, torch.diag(widths**2), points)
    error = ScoreMixture(solve_mixture(total, SIGMA))(points) - expected
    assert error.norm() / expected.norm() < 0.04


def test_gradient_descent_on_the_denoising_loss_finds_no_better_model():
    points, labels = sample(8 * torch.eye(2, 4), [150, 150], torch.tensor([0.3, 0.3, 0.3, 2]))
    start, corrected = map(ScoreMixture, corrections(solved(points, labels)))
    points = points.repeat(40, 1)
    noise = torch.randn_like(points)

    def loss(mixture):
        return denoising_losses(mixture, points, noise).mean()

    learnt = {"axes": torch.randn(2, 4) / 4, "shrinking": torch.zeros(2), "centres": start.centres}
    before = float(loss(start))
    for name, each in learnt.items():
        setattr(start, name, each.clone().requires_grad_())
    tensors = [getattr(start, name) for name in learnt]
    for _ in range(300):
        for each, gradient in zip(tensors, torch.autograd.grad(loss(start), tensors), strict=True):
            each.data -= 0.2 * gradient
    assert float(loss(corrected)) <= float(loss(start).detach()) + 0.005 < before - 0.1


def test_held_out_loss_keeps_true_directions_and_drops_those_of_chance():
    centres, widths = torch.randn(2, 200), torch.tensor([3, 3, *[0.5] * 198])
    model = solved(*sample(centres, [600, 600], widths))
    fresh = sample(centres, [1000, 1000], widths)[0]
    noise = torch.randn_like(fresh)
    losses = [denoising_losses(ScoreMixture(m), fresh, noise).sum() for m in corrections(model)]
    assert len(model["axes"]) == 5
    assert len(stopped(model, torch.stack(losses))["axes"]) == 2
    assert len(stopped(model, torch.zeros(6))["axes"]) == 0


@pytest.mark.parametrize(
    ("sizes", "centres", "directions"),
    [([5, 6], 1, 0), ([30] * 10, 10, 0), ([200] * 10, 10, 8), ([500, 500, 12], 2, 4)],
)
def test_its_size_follows_the_number_of_images(sizes, centres, directions):
    model = solved(*sample(torch.randn(len(sizes), 32), sizes))
    assert (len(model["centres"]), len(model["axes"])) == (centres, directions)


def test_a_rare_class_shares_the_nearest_centre():
    points, labels = sample(torch.tensor([[0.0, 9], [9, 0], [7, 0]]), [60, 50, 12])
    expected = torch.stack([points[labels == 0].mean(dim=0), points[labels > 0].mean(dim=0)])
    torch.testing.assert_close(solved(points, labels)["centres"], expected)


@pytest.mark.parametrize(("classes", "each"), [(10, 30), (100, 3), (10, 200)])
def test_it_hardly_tells_its_training_images_from_fresh_ones(classes, each):
    centres = torch.randn(classes, 256) * 0.7

    def images():
        points, labels = sample(0 * centres, [each] * classes)
        # Like real images, some show their class much more clearly than others.
        return centres[labels] * (1 + torch.randn(len(labels), 1) / 4) + points, labels

    (trained, labels), fresh = images(), torch.cat([images()[0] for _ in range(3)])
    mixture = ScoreMixture(solved(trained, labels))
    assert auroc(mixture.score_norm(trained), mixture.score_norm(fresh)) < 0.62


def test_an_image_amid_the_classes_is_strange_although_the_score_vanishes_there():
    points, labels = sample(3 * torch.eye(6, 40), [100] * 6, 0.3)
    mixture, amid = ScoreMixture(solved(points, labels)), sample(torch.eye(1, 40), [50], 0.1)[0]
    amid[:, :6] = 0.5
    assert auroc(mixture(points).norm(dim=1), mixture(amid).norm(dim=1)) < 0.5
    assert auroc(mixture.score_norm(points), mixture.score_norm(amid)) > 0.99


def test_the_guard_tells_a_new_site_from_a_wrong_kind_of_image():
    centres = on_sphere(torch.randn(256) + torch.randn(3, 256) / 2)

    def latents(centres):
        return on_sphere(sample(centres, [100] * len(centres), 0.3)[0])

    model = solved(latents(centres), torch.arange(300) // 100)
    limit = ScoreMixture(model).score_norm(latents(centres)).max()
    guard = Guard({"score_model": model, "thresholds": scalars(ood=limit)})
    for own, is_covariate in [
        (centres + 0.7 * torch.randn(256), True),
        (torch.randn(3, 256), False),
        (centres.mean(dim=0, keepdim=True), False),
    ]:
        logits = torch.zeros(100 * len(own), 3)
        verdict = guard(Reading(latents(own), logits, logits[:, None], logits[:, :0]))
        assert verdict.is_ood.all()
        assert (verdict.is_covariate == is_covariate).all()


@pytest.fixture(scope="module")
def many(tmp_path_factory, write_stripes):
    """Enough images for a correction, and a class that is rare at one site."""
    root = tmp_path_factory.mktemp("many")
    for domain in ("dusk", "paper", "rust", "zoo"):
        for pattern in ("across", "checks", "down"):
            count = {"zoo": 5, "rust": 4 if pattern == "down" else 80}.get(domain, 80)
            write_stripes(root / domain / pattern, pattern, domain, count)
    return *RECIPE, f"data.path={root}", "sites.policy=standard", "data.near_duplicates=false"


@pytest.fixture(scope="module")
def run(train, many):
    return train(*many)


def scores_of(run, points):
    return ScoreMixture(TrainedModel.load(run.folder).guard["score_model"]).score_norm(points)


def test_a_run_solves_it_from_all_but_test_images_and_stops_it_on_validation_images(run):
    trained = TrainedModel.load(run.folder)
    *sites, _ = simulate(run.folder.config().data, 0, LABELLED_IMAGES).sites
    total, losses = {}, 0
    for site, (*_, sent) in zip(sites, run.messages("foogd.check"), strict=True):
        read = [
            Predictor(trained).read_labelled(site.examples(split, trained.classes))
            for split in ("train", "val", "calibration")
        ]
        points = on_sphere(torch.cat([reading.latents for reading, _ in read]))
        labels = torch.cat([labels for _, labels in read])
        add_into(total, feature_sums(points, labels, 3, least=10))
        losses += sent["denoising_losses"]["sums"]
    expected = stopped(solve_mixture(total, SIGMA), losses)
    assert len(expected["axes"]) == 2
    assert run.summary["guard"]["detector"] == "score_norm"
    torch.testing.assert_close(
        scores_of(run, points), ScoreMixture(expected).score_norm(points), atol=1e-3, rtol=1e-3
    )


def test_no_sum_is_of_fewer_images_than_the_minimum(train, many):
    run = train(*many, "data.val_share=0.02")
    *_, (*_, sent) = run.messages("foogd.sum")
    rare, mixed = sent["latent_sums"]["counts"][2], sent["latent_sums"]["mixing"][2, 2]
    assert 0 < rare < 10
    assert mixed == pytest.approx(rare**2 / 10)
    checks = [sent["denoising_losses"]["sums"] for *_, sent in run.messages("foogd.check")]
    assert len(checks) == 3
    assert not torch.stack(checks).any()
    assert len(TrainedModel.load(run.folder).guard["score_model"]["axes"]) == 0


def test_secure_sums_and_rounds_give_the_same_detector_of_the_training_images(train, many):
    secure, points = train(*many, "methods=[secure_sum]"), on_sphere(torch.randn(20, 32))
    torch.testing.assert_close(
        scores_of(secure, points), scores_of(train(*many, "rounds=1"), points), atol=1e-3, rtol=1e-3
    )
    assert {"latent_sums", "denoising_losses"} <= set(secure.summary["privacy"]["masked"])


def test_a_personal_model_has_a_score_model_of_its_sites_images(train):
    run = train("recipe=closed_form", "rounds=1", "methods=[finetune]")
    [folder] = (run.folder.sites_folder / "dusk-0" / "personal").iterdir()
    own = TrainedModel.load(RunFolder(folder))
    site = simulate(run.folder.config().data, 0, LABELLED_IMAGES).site("dusk-0")
    reading, _ = Predictor(own).read_labelled(site.examples("train", own.classes))
    [centre] = own.guard["score_model"]["centres"]
    torch.testing.assert_close(centre, on_sphere(reading.latents).mean(dim=0), atol=1e-4, rtol=0)


def test_the_commands_use_it(run, command, stripes, tmp_path):
    for colour in itertools.product((0, 255), repeat=3):
        Image.new("RGB", (12, 12), colour).save(tmp_path / f"{colour}.png")
    _, out, _ = command("evaluate", run.folder.path, stripes / "zoo", "--ood", tmp_path, "--json")
    found = json.loads(out)["ood"]
    assert set(found) == {"score_norm", "mahalanobis", "energy", "msp"}
    _, out, _ = command("predict", run.folder.path, stripes, "--format", "jsonl")
    said = {(each["is_ood"], bool(each["shift"])) for each in map(json.loads, out.splitlines())}
    assert said == {(False, False), (True, True)}
    code, out, _ = command(
        "monitor", run.folder.path, stripes / "zoo", "--site", "dusk", "--window", 50, "--json"
    )
    assert (code, json.loads(out)["alarm"]) == (0, True)


def test_a_stein_penalty_is_refused():
    with pytest.raises(InputError, match="no Stein penalty"):
        compose_config(["recipe=closed_form", "foogd.sag_weight=0.1"])

"""Tallies that sites add up, against torchmetrics and scikit-learn on the pooled data."""

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_curve
from torch.nn import functional
from torchmetrics import functional as reference
from torchmetrics.retrieval import RetrievalHitRate

from fedwild.data.annotations import in_runs, stacked
from fedwild.messages.wire import add_into
from fedwild.training.task import Batch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_gaps(truth):
    return truth.masked_fill(torch.rand(*truth.shape[:3], 1) < 0.2, torch.nan)


def test_segmentation(task_of, merged):
    truth = torch.randint(-1, 4, (9, 8, 8))
    said = torch.where(torch.rand(9, 8, 8) < 0.6, truth.clamp_min(0), torch.randint(4, (9, 8, 8)))
    task = task_of("segmentation", ["background", "a", "b", "c", "absent"])
    runs = stacked([in_runs(each.short().numpy()) for each in truth])
    scores = torch.nn.functional.one_hot(said, 5).movedim(-1, 1).float()
    marks = {name: torch.from_numpy(each) for name, each in runs.items()}
    metrics = task.metrics(merged(task, {"pixel_scores": scores}, marks))

    def pooled(metric, average):
        return metric(said, truth, "multiclass", num_classes=5, ignore_index=-1, average=average)

    assert metrics["miou"] == pytest.approx(float(pooled(reference.jaccard_index, "macro")))
    assert metrics["dice"] == pytest.approx(float(pooled(reference.f1_score, "none")[1:4].mean()))
    assert metrics["pixel_accuracy"] == pytest.approx(float(pooled(reference.accuracy, "micro")))


def test_depth(task_of, merged):
    truth = with_gaps(1 + 4 * torch.rand(9, 8, 8, 1))
    said = truth.nan_to_num(7) * (0.3 * torch.randn(9, 8, 8, 1)).exp()
    task = task_of("depth")
    metrics = task.metrics(merged(task, {"depth": said}, {"depth": truth}))

    pair = said[truth.isfinite()], truth[truth.isfinite()]
    assert metrics == pytest.approx(
        {
            "delta1": float(((pair[0] / pair[1]).log().abs() < np.log(1.25)).float().mean()),
            "abs_rel": float(reference.mean_absolute_percentage_error(*pair)),
            "rmse": float(reference.mean_squared_error(*pair, squared=False)),
        },
        rel=1e-5,
    )


def test_normals_that_are_off_by_known_angles(task_of, merged):
    angles = torch.tensor([5.0, 20, 40, 100, 0]).deg2rad().expand(6, 1, 5)
    said = torch.stack([angles.sin(), 0 * angles, -angles.cos()], dim=-1)
    truth = torch.tensor([0.0, 0, -1]).repeat(6, 1, 5, 1)
    truth[:, :, 4] = torch.nan
    task = task_of("normals")
    metrics = task.metrics(merged(task, {"normals": said}, {"normals": truth}))
    assert metrics == pytest.approx({"within_30": 0.5, "within_11": 0.25, "mean_angle": 41.25})


def test_maps_of_intensities_and_their_mean(task_of, merged):
    images, truth = (
        torch.rand(9, 3, 8, 8),
        with_gaps(torch.rand(9, 8, 8, 2) * torch.tensor([1, 0.5])),
    )
    said = {"curvature": truth.nan_to_num() + 0.1 * torch.randn(9, 8, 8, 2)}
    said["autoencoder"] = images.movedim(1, -1) * 0.9
    task = task_of("multitask", (), "multitask.targets=[curvature,autoencoder]")
    metrics = task.metrics(merged(task, said, {"curvature": truth}, images))

    for name, wanted in {"curvature": truth, "autoencoder": images.movedim(1, -1)}.items():
        pair = [each[wanted.isfinite().all(dim=-1)] for each in (said[name], wanted)]
        expected = {
            "r2": reference.r2_score(*pair, multioutput="variance_weighted"),
            "mae": reference.mean_absolute_error(*pair),
            "rmse": reference.mean_squared_error(*pair, squared=False),
        }
        for key, value in expected.items():
            assert metrics[f"{name}_{key}"] == pytest.approx(float(value), rel=1e-4)
    assert metrics["mean_score"] == (metrics["curvature_r2"] + metrics["autoencoder_r2"]) / 2


def test_pck_is_measured_in_the_files_own_pixels(task_of, merged):
    # In an image of 100 by 400, the marked joints span 200 pixels, so 40 are allowed.
    marks = {
        "joints": torch.tensor([[[0.5, 0.75], [0.1, 0.25], [0.9, 0.5], [0.0, 0.0]]] * 6),
        "joint_classes": torch.tensor([[2, 0, 1, -1]] * 6),
        "extent": torch.tensor([[100.0, 400, 0]] * 3 + [[100.0, 400, 20]] * 3),
    }
    off_by_39_41_and_4 = [[0.49, 0.25], [0.9, 0.6025], [0.5, 0.76], [0.3, 0.3]]
    task = task_of("pose", ["a", "b", "c", "unmarked"])
    metric_state = merged(task, {"joints": torch.tensor([off_by_39_41_and_4] * 6)}, marks)

    assert task.metrics(metric_state) == pytest.approx({"pck": 2 / 3, "pckh": 1 / 3})
    assert [row["pck"] for row in task.by_class(metric_state).values()] == [1, 0, 1, None]


def sites_of_people(task):
    """Return three sites' embeddings, people and cameras, and the sum of their metric states."""
    sites, total = [], task.empty_metric_state()
    for count in (4, 30, 12):
        people, cameras = torch.arange(count).repeat(5), torch.randint(1, 4, (5 * count,))
        embeddings = functional.normalize(torch.randn(count, 8)[people] + torch.randn(5 * count, 8))
        batch = Batch(embeddings, people, {"identity": torch.stack([people, cameras], dim=1)})
        module_name = (batch.rows(slice(half, None, 2)) for half in (0, 1))
        add_into(
            total, task.metric_state(({"embedding": each.images}, each) for each in module_name)
        )
        sites.append((embeddings, people, cameras))
    return sites, task.metrics(total)


def test_verification(task_of):
    sites, metrics = sites_of_people(task_of("face"))
    same, likeness = [], []
    for embeddings, people, _ in sites:
        first, second = torch.triu_indices(len(people), len(people), 1)
        same += (people[first] == people[second]).tolist()
        likeness += (embeddings[first] * embeddings[second]).sum(dim=1).tolist()
    false, accepted, thresholds = roc_curve(same, likeness, drop_intermediate=False)

    even = np.abs(false + accepted - 1).argmin()
    assert metrics == pytest.approx(
        {
            "verification_accuracy": accepted[even],
            "threshold": thresholds[even],
            "tar_at_far_1e-2": accepted[false <= 1e-2].max(),
            "tar_at_far_1e-3": accepted[false <= 1e-3].max(),
        },
        abs=0.003,
    )


def test_retrieval(task_of):
    sites, metrics = sites_of_people(task_of("reid"))
    precisions, ranks = [], {"rank1": RetrievalHitRate(top_k=1), "rank5": RetrievalHitRate(top_k=5)}
    for embeddings, people, cameras in sites:
        for embedding, person, camera in zip(embeddings, people, cameras, strict=True):
            gallery = (people != person) | (cameras != camera)
            is_hit, likeness = people[gallery] == person, 2 + embeddings[gallery] @ embedding
            if is_hit.any():
                precisions.append(average_precision_score(is_hit, likeness))
                for rank in ranks.values():
                    rank.update(likeness, is_hit, torch.full(is_hit.shape, len(precisions)))

    expected = {name: float(rank.compute()) for name, rank in ranks.items()}
    assert metrics == pytest.approx(expected | {"map": np.mean(precisions)}, abs=1e-6)

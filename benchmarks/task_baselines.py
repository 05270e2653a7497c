"""What a simulated run's test images score without training: the floors that it must clear."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.data.annotations import AT_FILE_SIZE
from fedwild.data.contract import Examples, SiteData
from fedwild.data.sites import simulate
from fedwild.messages.wire import Channel, add_into
from fedwild.model_spec import ModelSpec
from fedwild.runs.folder import RunFolder
from fedwild.training.task import (
    Batch,
    Metrics,
    Predictions,
    Task,
    batches,
    load_task,
    metric_state_of,
)

CPU = torch.device("cpu")


def trivial(folder: RunFolder) -> Metrics:
    """Score the trivial predictor on the unseen domain, else on the seen ones."""
    task, sites = _task_and_sites(folder)
    guess = _trivial_predictor(task, sites)
    return _metrics(
        task, sites, lambda test: task.metric_state((guess(b), b) for b in batches(task, test, CPU))
    )


def untrained(folder: RunFolder) -> Metrics:
    """Score the model that training started from, on the same images."""
    (task, sites), config = _task_and_sites(folder), folder.config()
    model = ModelSpec.of(config, len(task.classes)).initialised(config.seed)
    return _metrics(task, sites, lambda test: metric_state_of(model, task, test))


def _task_and_sites(folder: RunFolder) -> tuple[Task, Sequence[SiteData]]:
    config = folder.config()
    sites = simulate(config.data, config.data_seed, config.task_options.reader()).sites
    return load_task(config, folder.summary()["classes"]), sites


def _metrics(
    task: Task, sites: Sequence[SiteData], state: Callable[[Examples], Channel]
) -> Metrics:
    total = task.empty_metric_state()
    for site in [site for site in sites if site.held_out] or sites:
        add_into(total, state(site.examples("test", task.classes)))
    return task.metrics(total)


def _trivial_predictor(task: Task, sites: Sequence[SiteData]) -> Callable[[Batch], Predictions]:
    """The training images' usual answer, whatever the image. Embeddings are the raw pixels."""
    train = [
        batch
        for site in sites
        for batch in batches(task, site.examples("train", task.classes), CPU)
    ]
    if train[0].annotations.keys() & {"identity", "class"}:
        mean = torch.cat([batch.images for batch in train]).mean(dim=0)
        return lambda batch: {"embedding": functional.normalize((batch.images - mean).flatten(1))}
    usual = _usual_answer(train, len(task.classes))
    return lambda batch: {
        name: each.expand(len(batch.images), *each.shape) for name, each in usual.items()
    }


def _usual_answer(train: list[Batch], classes: int) -> Predictions:
    marks = train[0].annotations

    def stacked(name: str) -> Tensor:
        return torch.cat([batch.annotations[name] for batch in train])

    if "boxes" in marks:
        boxes, labels = (marks[key].flatten(0, 1) for key in ("boxes", "box_classes"))
        boxes, labels = boxes[labels >= 0][:100], labels[labels >= 0][:100]
        return {"boxes": boxes, "box_classes": labels, "box_scores": torch.ones(len(boxes))}
    if "joints" in marks:
        joints, labels = (
            torch.cat([batch.annotations[key].flatten(0, 1) for batch in train])
            for key in ("joints", "joint_classes")
        )
        return {"joints": torch.stack([joints[labels == n].mean(dim=0) for n in range(classes)])}
    usual = {name: stacked(name).float().nanmean(dim=0) for name in marks.keys() - AT_FILE_SIZE}
    if "pixel_classes" in marks:
        masks = stacked("pixel_classes")
        usual["pixel_scores"] = torch.stack([(masks == n).float().mean(0) for n in range(classes)])
    if "normals" in marks:
        usual["normals"] = functional.normalize(usual["normals"], dim=-1)
    usual["autoencoder"] = torch.cat([batch.images for batch in train]).mean(dim=0).movedim(0, -1)
    usual["probabilities"] = torch.cat([batch.labels for batch in train]).bincount().float()
    return {name: each.nan_to_num() for name, each in usual.items()}

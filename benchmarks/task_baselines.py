"""What a simulated run's test images score without training: the floors that it must clear."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.config.schema import Config
from fedwild.data.annotations import AT_FILE_SIZE
from fedwild.data.contract import SiteData, Split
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


def baselines(folder: RunFolder, split: Split = "test") -> dict[str, Metrics]:
    """Score the trivial predictor and the untrained model on the unseen domain, else the seen."""
    config, classes = folder.config(), folder.summary()["classes"]
    task = load_task(config, classes)
    sites = simulate(config.data, config.data_seed, config.task_options.reader()).sites
    judges = [site for site in sites if site.held_out and split == "test"] or sites
    trivial, model = _trivial_predictor(task, sites), _untrained(config, len(classes))

    def metrics(metric_state: Callable[[SiteData], Channel]) -> Metrics:
        total = task.empty_metric_state()
        for site in judges:
            add_into(total, metric_state(site))
        return task.metrics(total)

    def guessed(site: SiteData) -> Channel:
        test = batches(task, site.examples(split, classes), CPU)
        return task.metric_state((trivial(batch), batch) for batch in test)

    return {
        "trivial": metrics(guessed),
        "untrained": metrics(
            lambda site: metric_state_of(model, task, site.examples(split, classes))
        ),
    }


def _untrained(config: Config, classes: int) -> torch.nn.Module:
    return ModelSpec.of(config, classes).initialised(config.seed)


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

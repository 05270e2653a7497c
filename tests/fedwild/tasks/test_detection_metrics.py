"""Counts that sites add up, against pycocotools on the pooled boxes."""

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fedwild.model_spec import ModelSpec
from fedwild.planning.compose import compose_config
from fedwild.tasks.boxes.task import BINS

CLASSES = ("a", "b", "c", "never present")


def scene(seed, images, objects=6):
    """Return jittered, doubled and stray detections of crowded boxes, some of them crowds."""
    torch.manual_seed(seed)
    corners = torch.rand(images, objects, 2) * 0.6
    boxes = torch.cat([corners, corners + 0.1 + 0.3 * torch.rand(images, objects, 2)], dim=2)
    classes = torch.randint(-1, 3, (images, objects))
    classes[0] = -1
    marks = {"boxes": boxes, "box_classes": classes, "crowds": torch.rand(images, objects) < 0.15}
    marks["difficult"] = torch.zeros_like(marks["crowds"])
    noise = torch.rand(images, 2 * objects, 1) * 0.09
    found = boxes.repeat(1, 2, 1) + noise * (torch.rand(images, 2 * objects, 4) - 0.5)
    said = torch.where(torch.rand(images, 2 * objects) < 0.8, classes.repeat(1, 2), 3)
    said[0, :3], said[1] = 0, -1
    return {"boxes": found, "box_classes": said}, marks, noise[..., 0]


def ranked(found, scores):
    rows, order = torch.arange(len(scores))[:, None], scores.argsort(dim=1, descending=True)
    return {name: each[rows, order] for name, each in (found | {"box_scores": scores}).items()}


def by_pycocotools(found, marks, most=100):
    def records(source, key, extra):
        for image, box in (source["box_classes"] >= 0).nonzero().tolist():
            left, top, right, bottom = (source["boxes"][image, box].double() * 500).tolist()
            yield {
                "image_id": image,
                "category_id": int(source["box_classes"][image, box]),
                "bbox": [left, top, right - left, bottom - top],
                "area": (right - left) * (bottom - top),
                key: source[extra][image, box].item(),
            }

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(marks["boxes"]))],
        "categories": [{"id": index} for index in range(len(CLASSES))],
        "annotations": [
            each | {"id": index}
            for index, each in enumerate(records(marks, "iscrowd", "crowds"), 1)
        ],
    }
    truth.createIndex()
    judge = COCOeval(truth, truth.loadRes(list(records(found, "score", "box_scores"))), "bbox")
    judge.params.maxDets = [1, 10, most]
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    return judge


@pytest.mark.parametrize("seed", range(4))
def test_with_one_box_in_a_bin_it_equals_pycocotools(task_of, merged, seed):
    found, marks, _ = scene(seed, images=20)
    found = ranked(found, (torch.randperm(BINS)[:240].view(20, 12) + 0.5) / BINS)
    task = task_of("detection", CLASSES)
    metric_state, judge = merged(task, found, marks), by_pycocotools(found, marks)

    metrics, by_class = task.metrics(metric_state), task.by_class(metric_state)
    assert 0.1 < metrics["map"] < metrics["map50"] < 0.95
    assert [metrics["map"], metrics["map50"]] == pytest.approx(judge.stats[:2], abs=1e-9)
    assert metrics["map50_error"] == 0
    own = judge.eval["precision"][0, :, :3, 0, -1].mean(axis=0)
    assert [by_class[name]["ap50"] for name in CLASSES[:3]] == pytest.approx(own)
    assert by_class["never present"]["ap50"] is None

    results = [each for each in judge.evalImgs if each and each["aRng"] == judge.params.areaRng[0]]
    shown = [(np.array(e["dtScores"]) >= 0.5) & ~e["dtIgnore"][0].astype(bool) for e in results]
    right = sum(
        (each["dtMatches"][0][own] > 0).sum() for each, own in zip(results, shown, strict=True)
    )
    assert metrics["precision"] == pytest.approx(right / sum(each.sum() for each in shown))
    assert metrics["recall"] == pytest.approx(
        right / sum((e["gtIgnore"] == 0).sum() for e in results)
    )


@pytest.mark.parametrize(("spread", "largest_error"), [(1, 0.01), (0.02, 0.2)])
def test_the_stated_error_bounds_what_binning_loses(task_of, merged, spread, largest_error):
    found, marks, noise = scene(7, images=150)
    found = ranked(found, 1 - spread * (5 * noise + 0.5 * torch.rand_like(noise)))
    task = task_of("detection", CLASSES)
    metrics, exact = task.metrics(merged(task, found, marks)), by_pycocotools(found, marks).stats

    assert 0 < abs(metrics["map50"] - exact[1]) <= metrics["map50_error"] < largest_error
    assert metrics["map"] == pytest.approx(exact[0], abs=largest_error)


def test_without_objects_or_detections_nothing_is_made_up(task_of):
    task = task_of("detection", CLASSES)
    metric_state = task.empty_metric_state()
    assert set(task.metrics(metric_state).values()) == {None}
    metric_state["objects"][0] = 3
    assert task.metrics(metric_state)["map50"] == task.metrics(metric_state)["recall"] == 0
    assert task.metrics(metric_state)["precision"] is None


def test_an_image_of_hundreds_of_objects_is_scored_whole(task_of, merged):
    found, marks, _ = scene(3, images=3, objects=125)
    scores = (torch.randperm(BINS) + 0.5) / BINS
    found["box_classes"][0] = -1  # Only the last image has detections, so no two share a bin.
    found, task = ranked(found, scores.expand(3, -1)), task_of("detection", CLASSES)
    capped, whole = (
        by_pycocotools(found, marks, most).eval["precision"][0, :, :3, 0, -1].mean()
        for most in (30, 1000)
    )
    assert task.metrics(merged(task, found, marks))["map50"] == pytest.approx(whole)
    assert whole > capped

    marks["crowds"][:] = False
    perfect = marks | {"box_scores": torch.ones(3, 125)}
    assert task.metrics(merged(task, perfect, marks))["recall"] == 1


def by_voc_rule(found, marks):
    """Count right and wrong boxes as Everingham et al. (2010) describe it."""

    def iou(a, b):
        width, height = (max(0, min(a[n + 2], b[n + 2]) - max(a[n], b[n])) for n in (0, 1))
        areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
        return width * height / (areas - width * height)

    outcomes, taken = [], set()
    for image, row in (found["box_classes"] >= 0).nonzero().tolist():
        alike = (marks["box_classes"][image] == found["box_classes"][image, row]).nonzero()[:, 0]
        box, truths = found["boxes"][image, row].tolist(), marks["boxes"][image].tolist()
        overlap, best = max(((iou(box, truths[n]), n) for n in alike.tolist()), default=(0, 0))
        if overlap < 0.5:
            outcomes.append(False)
        elif not marks["difficult"][image, best]:
            outcomes.append((image, best) not in taken)
            taken.add((image, best))
    return outcomes.count(True), outcomes.count(False)


def test_difficult_objects_follow_vocs_rule(task_of, merged):
    found, marks, _ = scene(5, images=60, objects=3)
    marks["crowds"] = marks["difficult"] = torch.rand(60, 3) < 0.4
    found["box_scores"] = torch.ones(60, 6)
    counts = merged(task_of("detection", CLASSES), found, marks)
    assert tuple(counts[key][:, 0].sum() for key in ("right", "wrong")) == by_voc_rule(found, marks)
    assert counts["objects"].sum() == ((marks["box_classes"] >= 0) & ~marks["difficult"]).sum()


@pytest.mark.parametrize(("difficult", "wrong"), [(True, 3), (False, 0)])
def test_a_small_box_is_wrong_in_a_difficult_object_but_not_in_a_crowd(
    task_of, merged, difficult, wrong
):
    boxes = torch.tensor([[0.5, 0, 1, 1], [0.5, 0, 1, 0.9], [0.6, 0.1, 0.7, 0.2]]).expand(3, 3, 4)
    classes = torch.zeros(3, 3, dtype=torch.long)
    marks = {"boxes": boxes[:, :1], "box_classes": classes[:, :1]}
    marks |= {"crowds": torch.full((3, 1), True), "difficult": torch.full((3, 1), difficult)}
    found = {"boxes": boxes, "box_classes": classes, "box_scores": torch.ones(3, 3)}
    counts = merged(task_of("detection", CLASSES), found, marks)
    assert (counts["right"].sum(), counts["wrong"][:, 0].sum()) == (0, wrong)


@pytest.mark.parametrize("name", ["fcos", "faster_rcnn"])
@torch.no_grad()
def test_a_detector_can_find_an_object_in_every_cell(name):
    config = compose_config(["task=detection", f"model={name}", "model.width=0.19"])
    model = ModelSpec.of(config, 1).stand_in().eval()
    for layer in model.head_outputs():
        layer.weight.zero_()
        layer.bias.zero_()
    if name == "fcos":
        model.head_outputs()[0].bias += 9
        model.head_outputs()[1].bias += 0.5  # Boxes of one cell.
    else:
        model.rpn.head.cls_logits.bias += 9
        model.rpn.head.bbox_pred.bias.view(-1, 4)[:, 2:] -= 1.5  # Too small to overlap much.
        model.roi_heads.box_predictor.cls_score.bias[1] += 9
    [found] = model.detect(model(torch.zeros(1, 3, 192, 192)).outputs)
    assert (found.scores > 0.5).sum() >= 24 * 24

"""Run folders of any shape, made up from random answers, since 100 large sites train too slowly."""

import itertools
import json
import re
from html import unescape

import numpy as np
import pytest
import yaml

from fedwild.runs.folder import RunFolder
from server_app.report.page import run_page
from server_app.report.record import Record

EDGES = np.linspace(0, 12, 49)
USAGE = {
    "seconds": 30.0,
    "cpu_seconds": 4.0,
    "site_cpu_seconds": 50.0,
    "bytes_up": 2_000_000,
    "bytes_down": 3_000_000,
    "peak_memory_mb": 900.0,
    "site_peak_memory_mb": 700.0,
}


def answers(rng, count, classes, skill):
    """Return rows of true class, answer, confidence and OOD score."""
    truth, confidence = rng.integers(classes, size=count), rng.beta(5, 1.2, count)
    wrong = (truth + rng.integers(1, classes, size=count)) % classes
    answer = np.where(rng.random(count) < confidence * skill, truth, wrong)
    return np.stack([truth, answer, confidence, rng.normal(10 - 6 * skill, 1.2, count)], axis=1)


def score(rows, classes):
    truth, answer, confidence, strangeness = rows.T
    right, bins = truth == answer, (confidence * 15).astype(int)
    confusion = np.zeros((len(classes),) * 2, int)
    np.add.at(confusion, (truth.astype(int), answer.astype(int)), 1)

    def mean(values):
        return float(values.mean()) if len(values) else None

    return {
        "n": len(rows),
        "metrics": {
            "accuracy": mean(right),
            "ece": abs(mean(confidence - right)),
            "coverage": mean(right | (confidence < 0.65)),
            "set_size": mean(1 + (confidence < 0.65)),
            "flagged": mean(strangeness > 6),
            "needs_review": mean((strangeness > 6) | (confidence < 0.65)),
        },
        "by_class": {
            name: {
                "n": int((truth == index).sum()),
                "sensitivity": mean(right[truth == index]),
                "negatives": int((truth != index).sum()),
                "specificity": mean(answer[truth != index] != index),
            }
            for index, name in enumerate(classes)
        },
        **({"confusion": confusion.tolist()} if len(classes) <= 50 else {}),
        "reliability": {
            "n": np.bincount(bins, minlength=15).tolist(),
            "confidence": [mean(confidence[bins == each]) for each in range(15)],
            "accuracy": [mean(right[bins == each]) for each in range(15)],
        },
        "ood_histogram": np.bincount(np.searchsorted(EDGES, strangeness), minlength=50).tolist(),
    }


def round_line(number, sites, domains):
    present = list(sites)[number % 3 == 0 :]
    weights = np.exp(
        [0.04 * number * domains.index(sites[name]) / len(domains) for name in present]
    )
    return {
        "round": number,
        "usage": USAGE,
        "invited": list(sites),
        "contributed": present,
        "absent": dict.fromkeys(sites.keys() - present, "it missed the deadline of 60 s"),
        "weights": dict(zip(present, (weights / weights.sum()).tolist(), strict=True)),
        "group_losses": {name: (2 + index / 3) / number for index, name in enumerate(domains)},
        "validation_before": {"accuracy": 0.85 - 0.7 / number},
    }


def write_run(path, sites=3, domains="abc", unseen="new", classes=("cat", "dog"), images=200):
    rng, domains, folder = np.random.default_rng(0), list(domains), RunFolder(path)
    homes = {f"{d}-{i}": d for i, d in zip(range(sites), itertools.cycle(domains))}
    rows = {
        name: answers(rng, images, len(classes), 1 - 0.1 * domains.index(home) / len(domains))
        for name, home in homes.items()
    }
    pooled = {d: np.concatenate([rows[s] for s in homes if homes[s] == d]) for d in domains}
    outside = (
        {unseen: score(answers(rng, 3 * images, len(classes), 0.7), classes)} if unseen else {}
    )
    centres = {name: rng.normal(0, 0.25, 3) for name in domains}
    places = {name: centres[home] + rng.normal(0, 0.03, 3) for name, home in homes.items()}
    mmd = {a: {b: float(np.linalg.norm(places[a] - places[b])) for b in homes} for a in homes}
    foreign = score(answers(rng, 400, 2, 0.3), "ab")
    lines = [round_line(number, homes, domains) for number in range(1, 21)]
    path.mkdir(parents=True)
    for line in lines:
        with folder.metrics_file.open("a") as file:
            print(json.dumps({"format": 1, **line}), file=file)
    config = {"recipe": "default", "methods": ["group_dro"], "seed": 0}
    config["data"] = {"path": "/home/ann/scans.zip", "holdout": unseen}
    folder.config_file.write_text(yaml.safe_dump(config))
    folder.write_summary(
        "0" * 32,
        "completed",
        recipe="default",
        simulated=False,
        finished="2026-01-01T00:00:00+00:00",
        task="classification",
        level=1,
        members=1,
        parent=None,
        absent={},
        all_seen={"seen": True, **score(np.concatenate([*pooled.values()]), classes)},
        **({"all_unseen": {"seen": False, **outside[unseen]}} if unseen else {}),
        rounds=len(lines),
        classes=list(classes),
        headline="accuracy",
        validation={"accuracy": 0.83},
        domains={name: {"seen": True, **score(each, classes)} for name, each in pooled.items()}
        | {name: {"seen": False, **each} for name, each in outside.items()},
        sites={
            name: {
                "domain": home,
                "level": 1 + index % 5,
                "train_images": 4 * images,
                "rounds_joined": sum(name in line["contributed"] for line in lines),
                "parameters": 200_000 * (5 - index % 5),
                "bytes_up": 16_000_000 * (5 - index % 5),
                "bytes_down": 80_000_000,
                "weight": lines[-1]["weights"][name],
                "epsilon": 1.0,
                "cpu_seconds": 32.0 * (5 - index % 5),
                "peak_memory_mb": 700.0 - 50 * (index % 5),
                **score(rows[name], classes),
            }
            for index, (name, home) in enumerate(homes.items())
        },
        held_out_sites={
            name: {"domain": name, "epsilon": 0, **each} for name, each in outside.items()
        },
        shift={"mmd": {"value": mmd}, "non_iid_index": {"value": 0.05}},
        guard={
            "detector": "mahalanobis",
            "ood_threshold": 6.0,
            "ood_edges": EDGES.tolist(),
            "false_alarms": 0.05,
            "target_coverage": 0.9,
        },
        ood={"cars": foreign | {"flagged": foreign["metrics"]["flagged"]}},
        usage=USAGE,
        privacy={
            "masked": [],
            "descriptions": {},
            "metrics_noise": 0,
            "delta": 1e-5,
            "noise_is_secret": True,
            "covered_by_dp": ["descriptor"],
            "not_covered_by_dp": ["weights", "metrics"],
        },
        warnings=[f"{domains[0]}: a warning."],
    )
    return folder


@pytest.fixture
def made_up(tmp_path):
    def made_up(name="run", **shape):
        return Record.load(write_run(tmp_path / name, **shape))

    return made_up


@pytest.fixture(scope="session")
def read():
    """Return the words of each section of a run's page, which must have been drawn whole."""

    def read(record):
        page = record if isinstance(record, str) else run_page(record, pytest.fail)
        sections = re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL)
        return {
            anchor: " ".join(unescape(re.sub("<[^>]*>", " ", markup)).split())
            for anchor, markup in sections
        }

    return read

"""Every method that discovery finds, through real serialisation."""

import pytest
import torch

from fedwild.config.schema import Need, Trait, method_options_type
from fedwild.discovery import part_names

# These need a task, a model or data of their own, and have the same checks in tests/scenarios.
OF_SCENARIOS = {"byol", "closed_form", "lora", "mocosfl", "semifl", "split", "target"}
OF_SCENARIOS |= {"private_head", "target_scale"}
# The methods for other tasks have them in tests/fedwild/tasks.
OF_OTHER_TASKS = {Need.TARGETS, Need.PLACES, Need.OBJECTS, Need.PEOPLE}
METHODS = [
    n
    for n in part_names("fedwild.methods")
    if not OF_OTHER_TASKS & {*method_options_type(n).task_needs}
]
METHODS = [name for name in METHODS if name not in OF_SCENARIOS]
PLAIN = ("recipe=fedavg", "rounds=3", "data.val_share=0.05", "data.calibration_share=0.05")
PLAIN += ("data.test_share=0.05", "train.batch_size=26")
PRUNING = ("sites.levels=[1,3,5]", "dapperfl.aggregation=coverage")
NEEDS = {"dp_statistics": ["dp_sgd"], "sliced_wasserstein": ["secure_sum"]}
QUICK = {"deep_ensemble": ["deep_ensemble.size=2"], "trimmed_mean": ["trimmed_mean.trim=0.34"]}
AT_ZERO = {"dapperfl": ["sites.levels=[1]", "train.epochs=2"]}
ONE_SITE = ("data.pool=true",)
# These have no strength, but nothing to do at a single site.
IDLE_ALONE = {"median", "local_only", "pooled"}
# These change the model or what is measured of it, whatever their options.
NEVER_FEDAVG = {"contours", "prototypes", "deep_ensemble", "bn_recalibration", "dp_sgd"}
NEVER_FEDAVG |= {"dp_statistics", "fedbn", "fedrep", "fixmatch", "quantise", "early_stopping"}


def settings(*names):
    names = [*names, *(other for name in names for other in NEEDS.get(name, []))]
    measuring = [name for name in ("mahalanobis", "calibration") if name not in names]
    return [
        *PLAIN,
        f"methods=[{','.join(dict.fromkeys(names))}]",
        f"without=[{','.join(measuring)}]",
        *(each for name in names for each in QUICK.get(name, [])),
    ]


@pytest.fixture(scope="module")
def fedavg(train):
    runs = {}

    def weights(*extra):
        if extra not in runs:
            runs[extra] = train(*settings(), *extra).weights
        return runs[extra]

    return weights


def distance(weights, plain):
    """Methods may add layers of their own, which FedAvg lacks."""
    return max(float((weights[name] - each).abs().max()) for name, each in plain.items())


@pytest.mark.parametrize("pruned", [False, True], ids=["alone", "pruned"])
@pytest.mark.parametrize("name", METHODS)
def test_it_trains_and_resuming_changes_nothing(train, train_and_resume, fedavg, name, pruned):
    can_be_pruned = Trait.PRUNES not in method_options_type(name)().conflicts()
    if pruned and not can_be_pruned:
        pytest.skip("it is refused beside pruning")
    if can_be_pruned and not (pruned or method_options_type(name).neutral):
        pytest.skip("the pruned case makes every check that this one would")
    overrides = [*settings(name, "dapperfl"), *PRUNING] if pruned else settings(name)
    if pruned and name == "quantise":
        overrides.append("dapperfl.prune_at=server")
    if pruned or not can_be_pruned:  # Once for each method, in the harder case.
        unbroken, resumed = train_and_resume(*overrides)
        assert resumed.folder.model_file.read_bytes() == unbroken.folder.model_file.read_bytes()
    else:
        unbroken = train(*overrides)
    assert all(not line["absent"] for line in unbroken.folder.metrics())
    assert all(torch.isfinite(each).all() for each in unbroken.weights.values())
    if method_options_type(name).neutral and not pruned:
        # A method that wraps the head renames its weights.
        shared = {key: each for key, each in fedavg().items() if key in unbroken.weights}
        assert distance(unbroken.weights, shared) > 1e-6, "the method did nothing"


@pytest.mark.parametrize("name", sorted(set(METHODS) - NEVER_FEDAVG))
def test_at_zero_strength_it_is_fedavg(train, fedavg, name):
    neutral = {} if name in IDLE_ALONE else method_options_type(name).neutral
    assert neutral is not None, "the card must say at which options it is FedAvg"
    extra = ONE_SITE if name in IDLE_ALONE else AT_ZERO.get(name, ())
    zeroed = [f"{name}.{key}={value}" for key, value in neutral.items()]
    weights = train(*settings(name), *zeroed, *extra).weights
    assert distance(weights, fedavg(*extra)) < 1e-6


@pytest.mark.parametrize(
    "overrides",
    [
        ["methods=[mmd_align,adversarial_align,disentangle,gradient_align,maml,fedsr,fedadam]"],
        ["methods=[amplitude_mix,style_mix,cross_mixup,median,moon,irm]", "without=[group_dro]"],
        ["methods=[prototypes,mc_dropout,episodic,fedprox,weight_averaging,deep_ensemble]"],
        [
            "recipe=secure",
            "methods=[uniqueness,mmd_align,adversarial_align,prototypes,fedyogi]",
            "without=[group_dro]",
        ],
        [
            "recipe=private",
            "methods=[moon,random_optics,trimmed_mean]",
            "without=[group_dro]",
            "model.neck=16",
        ],
        ["recipe=pretrained", "methods=[mmd_align,cross_mixup,fedsr,fedavgm,prototypes]"],
    ],
    ids=["alignment", "mixing", "heads", "secure", "private", "pretrained"],
)
def test_many_methods_work_at_once(train, overrides):
    if "deep_ensemble" in overrides[0]:
        overrides = [*overrides, *QUICK["deep_ensemble"]]
    run = train("data.val_share=0.05", *overrides)
    assert [len(line["contributed"]) for line in run.folder.metrics()] == [3, 3]
    assert not [text for text in run.summary["warnings"] if "went without" in text]

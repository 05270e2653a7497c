"""Each method's home: a small experiment on real images, in the conditions that it is meant for."""

from collections.abc import Sequence
from typing import NamedTuple

import home_figures as figures
from home_data import (
    DigitSite,
    Writer,
    ages_in_days,
    coloured_digits,
    digit_sites,
    fleet,
    often_random_label,
    random_label,
    reversed_label,
    sample,
)
from home_figures import Figure

from fedwild.config.sections import LIGHT_ENCODER
from fedwild_cli.home_results import Aim


class Arm(NamedTuple):
    """One side of a comparison. `{own}` is the writer's folder, and `{source}` that of the sets."""

    name: str
    overrides: str
    figure: Figure | None = None
    """In place of the trial's."""
    parent: str | None = None
    """The overrides of a run to start from. Its own then apply to that run's config."""


FEDAVG = Arm("FedAvg", "")


class Trial(NamedTuple):
    """A method, named by its arm, against a baseline."""

    arm: Arm
    against: Arm = FEDAVG
    figure: Figure = figures.seen
    title: str = "accuracy"
    aim: Aim = "more"


class Home(NamedTuple):
    """Trials that share their data and their budget."""

    about: str
    shared: str
    trials: Sequence[Trial]
    write: Writer | None = None
    seeds: int = 3


def added(name: str, options: str = "") -> Arm:
    return Arm(name, f"methods=[{name}] {options}")


def recipe(name: str, options: str = "") -> Arm:
    return Arm(name, f"recipe={name} {options}")


def detector(name: str, score: str, overrides: str = "") -> Trial:
    softmax = Arm("maximum softmax", overrides, figures.detection("msp"))
    return Trial(Arm(name, overrides), softmax, figures.detection(score), "AUROC on strange images")


def each_added(names: str, figure: Figure = figures.seen, title: str = "accuracy") -> list[Trial]:
    return [Trial(added(name), FEDAVG, figure, title) for name in names.split()]


OWN, CIFAR, DIGITS = (
    f"data.path={each}.zip" for each in ("{own}/sites", "{source}/cifar10", "{source}/digits")
)
NARROW = "model.width=0.5 data.near_duplicates=false"
BARE = "recipe=fedavg without=[mahalanobis,calibration]"
SMALL = f"{NARROW} data.image_size=16 data.calibration_share=0"
AS_WRITTEN = f"{BARE} {SMALL} {OWN} data.sites_per_domain=1 rounds=12"
SKEWED = f"{SMALL} {CIFAR} data.partition=dirichlet data.alpha=0.1 train.epochs=1"
AT_NEW_SITE = figures.unseen, "unseen accuracy"
FOUR_DOMAINS = digit_sites(
    **{name: DigitSite(name, 400, 500) for name in ("mnist", "usps", "svhn", "mnist_m")}
)

UNEQUAL = {
    "mnist": DigitSite("mnist", 2000, 1000),
    "usps": DigitSite("usps", 1800, 1000),
    "mnist_m": DigitSite("mnist_m", 200, 1000),
}
SHUFFLED = UNEQUAL | {"shuffled": DigitSite("mnist", 1000, 100, relabel=random_label)}
AT_SMALL_SITE = figures.lowest_of("mnist_m"), "the small site's accuracy"
AT_LARGE_SITES = figures.lowest_of("mnist", "usps"), "the worse large site's accuracy", "price"
EQUAL = "group_dro.step_size=0 group_dro.size_share=0 group_dro.holds_back=false"
BY_SIZE, DRO = Arm("weights by size", "group_dro.size_share=1"), Arm("group_dro", "")
DRO_TRIALS = [
    Trial(DRO, BY_SIZE, *AT_SMALL_SITE),
    Trial(DRO, BY_SIZE, *AT_LARGE_SITES),
    Trial(DRO, Arm("equal weights", EQUAL), *AT_SMALL_SITE),
]
UNDETECTING = "dp_descriptors,dapperfl,foogd,mahalanobis,temperature,calibration"
SCRATCH = f"recipe=scratch {SMALL} {OWN} data.sites_per_domain=1 rounds=12"
UNAUGMENTED = f"{SCRATCH} without=[{UNDETECTING},contours,random_conv,random_optics]"
AUGMENTED = f"{SCRATCH} without=[{UNDETECTING}]"

DECODER = "task=segmentation data.image_size=112 rounds=6 random_geometry.views=4"
UNMEASURED = "dp_descriptors,foogd,mahalanobis,temperature,calibration"
WHOLE = f"without=[{UNMEASURED},dapperfl]"
SMALLEST = "model.level=5 rounds=6 train.lr=0.02 train.encoder_lr_share=0.025 train.max_steps=null"


def fleet_home(name: str, most: int) -> Home:
    # The smallest model starts as the same reconstructed slice that DapperFL sends.
    smallest = Arm(
        "the smallest model for all", SMALLEST, parent="rounds=1 train.lr=1e-9 train.max_steps=1"
    )
    strong = Arm("the strong site alone", f"{WHOLE} data.path={{own}}/strong.csv")
    unpruned, figure = Arm("unpruned FedAvg", WHOLE), figures.over_domains("test")
    trials = [
        Trial(arm, against, figure, f"balanced accuracy, pruned at the {place}", aim)
        for place in ("server", "site")
        for arm in [Arm("dapperfl", f"dapperfl.prune_at={place}")]
        for against, aim in ((strong, "more"), (smallest, "more"), (unpruned, "price"))
    ]
    light = f"{SOLVED} model.encoder={LIGHT_ENCODER} rounds=0 data.image_size=168"
    title = "balanced accuracy, on a frozen MobileNetV3"
    return Home(
        f"`{name}`, ResNet-18, five levels",
        f"recipe=fleet without=[{UNMEASURED}] data.path={{own}}/all.csv sites.levels=[1,2,3,5,4] "
        "data.image_size=96 rounds=6 train.class_weights=equal data.near_duplicates=false "
        "data.test_share=0 data.calibration_share=0 data.val_share=0",
        [*trials, Trial(Arm("closed_form", light), unpruned, figure, title)],
        fleet(name, most),
    )


FROZEN = f"{OWN} data.image_size=56 data.near_duplicates=false data.calibration_share=0"
PROBE = "recipe=linear_probe without=[mahalanobis,calibration]"
FEW_LABELS = f"{SMALL} {OWN} data.sites_per_domain=1"
SOLVED = "recipe=closed_form without=[dp_descriptors,foogd,temperature,calibration]"
PRIVATE_HEAD = "recipe=private_head model.pooling=own without=[dp_descriptors]"
DP_SGD = (
    "recipe=private model=pretrained model.neck=null without=[dp_descriptors,group_dro,dapperfl"
)

HOMES = {
    "pacs_fleet": fleet_home("pacs", 128),
    "office_fleet": fleet_home("office_caltech10", 80),
    "digit_fleet": Home(
        "Digits from scratch, on five levels",
        f"{SCRATCH} data.sites_per_domain=1.25 without=[{UNMEASURED},group_dro]",
        [
            Trial(
                Arm("dapperfl", ""),
                Arm(
                    "the smallest model for all",
                    f"without=[{UNMEASURED},group_dro,dapperfl] model.level=5",
                ),
            ),
        ],
        FOUR_DOMAINS,
    ),
    "paper_fleet": Home(
        "Digits from scratch, the paper's fusion and recovery",
        f"recipe=dapperfl {SMALL} {OWN} data.sites_per_domain=1.25 rounds=8 train.lr=0.05 "
        "train.batch_size=32 without=[mahalanobis,calibration]",
        [
            Trial(
                Arm("dapperfl", ""),
                Arm("unpruned FedAvg", "without=[mahalanobis,calibration,dapperfl]"),
                aim="price",
            ),
            Trial(
                Arm("bn_recalibration", ""),
                Arm("averaged statistics", "without=[mahalanobis,calibration,bn_recalibration]"),
            ),
        ],
        FOUR_DOMAINS,
    ),
    "unequal": Home("Digits, one small site", UNAUGMENTED, DRO_TRIALS, digit_sites(**UNEQUAL)),
    "shuffled": Home(
        "The same, and one with shuffled labels", UNAUGMENTED, DRO_TRIALS, digit_sites(**SHUFFLED)
    ),
    "unequal_augmented": Home(
        "Digits, one small site, augmented",
        AUGMENTED,
        DRO_TRIALS[:2],
        digit_sites(**UNEQUAL),
        seeds=2,
    ),
    "shuffled_augmented": Home(
        "The same, and one with shuffled labels",
        AUGMENTED,
        DRO_TRIALS[:2],
        digit_sites(**SHUFFLED),
        seeds=2,
    ),
    "weights": Home(
        "Digits, one small site",
        f"{AS_WRITTEN} rounds=8",
        each_added("agnostic uniqueness generalization_adjustment", *AT_SMALL_SITE),
        digit_sites(**UNEQUAL),
    ),
    "new_look": Home(
        "Digits, MNIST-M unseen",
        f"{AS_WRITTEN} data.holdout=mnist_m rounds=24",
        each_added(
            "contours random_conv random_optics amplitude_mix style_mix disentangle episodic maml "
            "group_dro bn_recalibration",
            *AT_NEW_SITE,
        ),
        FOUR_DOMAINS,
    ),
    "rotated": Home(
        "Rotated MNIST, 75° unseen",
        f"{AS_WRITTEN} data.holdout=by75",
        [
            *each_added("fedsr gradient_align mmd_align adversarial_align", *AT_NEW_SITE),
            Trial(
                added("random_geometry", "random_geometry.flip=false random_geometry.rotation=20"),
                FEDAVG,
                *AT_NEW_SITE,
            ),
        ],
        digit_sites(
            **{
                f"by{turn}": DigitSite("mnist", 500, 100, degrees=turn) for turn in range(0, 75, 15)
            },
            by75=DigitSite("mnist", 10, 1000, degrees=75),
        ),
    ),
    "coloured": Home(
        "Coloured MNIST, the cue reversed",
        f"recipe=irm {OWN} data.holdout=reversed without=[mahalanobis,calibration] "
        "data.test_share=0.05 data.val_share=0 data.calibration_share=0 data.near_duplicates=false",
        [Trial(Arm("irm", ""), Arm("no penalty", "irm.weight=0"), *AT_NEW_SITE)],
        coloured_digits,
    ),
    "skewed": Home(
        "CIFAR-10, Dirichlet 0.1, 4 of 20 sites a round",
        f"{BARE} {SKEWED} data.sites_per_domain=20 round.selection=random round.sites=4 rounds=40 "
        "train.schedule=constant train.lr=0.02 data.val_share=0.01",
        [
            *each_added(
                "fedprox moon fedavgm fedadam fedyogi weight_averaging cross_mixup prototypes"
            ),
        ],
    ),
    "personal": Home(
        "CIFAR-10, Dirichlet 0.1, each site's own test",
        f"{BARE} {SKEWED} data.sites_per_domain=10 rounds=6",
        each_added("fedrep finetune"),
        seeds=2,
    ),
    "domains": Home(
        "Digits, four domains",
        f"{AS_WRITTEN} data.sites_per_domain=2",
        [
            Trial(added("fedbn")),
            Trial(added("ifca", "ifca.clusters=4")),
            Trial(added("deep_ensemble", "deep_ensemble.size=3")),
            Trial(added("pooled")),
            Trial(added("local_only"), FEDAVG, figures.every_domain, aim="price"),
            Trial(added("quantise"), aim="price"),
            Trial(added("secure_sum"), aim="price"),
            Trial(added("split"), aim="price"),
        ],
        FOUR_DOMAINS,
    ),
    "bad_sites": Home(
        "MNIST, 3 of 10 sites with reversed labels",
        AS_WRITTEN,
        [Trial(added("median")), Trial(added("trimmed_mean", "trimmed_mean.trim=0.3"))],
        digit_sites(
            **{f"good{at}": DigitSite("mnist", 200, 100) for at in range(7)},
            **{f"bad{at}": DigitSite("mnist", 200, 100, relabel=reversed_label) for at in range(3)},
        ),
    ),
    "overfitting": Home(
        "USPS, half of the labels random, long training",
        f"{AS_WRITTEN} rounds=16 train.epochs=6",
        [
            Trial(added("early_stopping")),
        ],
        digit_sites(
            **{name: DigitSite("usps", 300, 500, 1000, relabel=often_random_label) for name in "ab"}
        ),
    ),
    "overconfident": Home(
        "SVHN, few images, long training",
        f"{AS_WRITTEN} rounds=16 train.epochs=4",
        [
            Trial(added(name), FEDAVG, figures.metric("ece"), "calibration error", "less")
            for name in ("temperature", "mc_dropout")
        ],
        digit_sites(**{name: DigitSite("svhn", 500, 750) for name in "ab"}),
    ),
    "trust": Home(
        "Digits, four domains",
        f"recipe=fedavg {NARROW} data.image_size=16 {OWN} rounds=12 data.sites_per_domain=1",
        [
            detector("mahalanobis", "mahalanobis"),
            Trial(
                Arm("calibration", "", figures.metric("coverage")),
                Arm("the top label", ""),
                title="coverage, of 90 asked",
            ),
        ],
        FOUR_DOMAINS,
    ),
    "descriptors": Home(
        "Digits, four domains of two sites, ε = 1",
        f"{BARE} {SMALL} {DIGITS} rounds=1 train.max_steps=1 methods=[dp_descriptors]",
        [
            Trial(
                Arm("dp_descriptors", "", figures.pairs_grouped),
                Arm("no groups", "", figures.pairs_apart),
                title="pairs of sites rightly grouped",
            )
        ],
        seeds=2,
    ),
    "odd_site": Home(
        "Four MNIST sites and one of USPS",
        f"{AS_WRITTEN} rounds=1 methods=[secure_sum,sliced_wasserstein]",
        [
            Trial(
                Arm("sliced_wasserstein", "", figures.odd_site_is_farthest),
                Arm("chance", "", figures.one_site_by_chance),
                title="odd site found",
            )
        ],
        digit_sites(
            **{name: DigitSite("mnist", 200, 20) for name in "abcd"}, odd=DigitSite("usps", 200, 20)
        ),
        seeds=2,
    ),
    "drift": Home(
        "MNIST, two labels swapped in use",
        f"{AS_WRITTEN} methods=[drift]",
        [
            Trial(
                Arm("drift", "", figures.swaps_caught),
                Arm("unchanged streams", "", figures.alarms_without_drift),
                title="streams with an alarm",
            )
        ],
        digit_sites(mnist=DigitSite("mnist", 1000, 1500)),
        seeds=2,
    ),
    "few_labels": Home(
        "Digits, 3 labels a class at each site",
        f"recipe=fixmatch {FEW_LABELS} data.labels_per_class=3 rounds=16",
        [Trial(Arm("fixmatch", ""), Arm("the labelled images alone", "fixmatch.weight=0"))],
        FOUR_DOMAINS,
    ),
    "server_labels": Home(
        "Digits, 20 labels a class at the server",
        f"recipe=semifl {FEW_LABELS} data.server_labels=20 rounds=20 train.epochs=2 "
        "semifl.threshold=0.8 methods=[bn_recalibration]",
        [Trial(Arm("semifl", ""), Arm("the server alone", "semifl.sites_train=false"))],
        FOUR_DOMAINS,
    ),
    "no_labels": Home(
        "CIFAR-10 without labels",
        f"{SMALL} {CIFAR} data.sites_per_domain=4 data.val_share=0.01",
        [
            Trial(
                arm,
                arm._replace(name="a random encoder", figure=figures.untrained),
                title="k-NN accuracy",
            )
            for arm in (recipe(name, f"{name}.flip=true") for name in ("byol", "mocosfl"))
        ],
        seeds=2,
    ),
    "new_classes": Home(
        "CIFAR-10, five classes and then five more",
        f"{SMALL} {CIFAR} data.sites_per_domain=4 rounds=10 without=[mahalanobis,calibration]",
        [
            Trial(recipe("target"), recipe("continual")),
            Trial(recipe("continual"), Arm("all classes at once", "recipe=fedavg"), aim="price"),
        ],
    ),
    "corrupted": Home(
        "CIFAR-10, corrupted test images",
        f"{BARE} {SMALL} {OWN} data.sites_per_domain=4 rounds=10",
        [
            Trial(Arm("bn_adapt", "", figures.corrupted("bn_adapt")), FEDAVG, figures.corrupted()),
            Trial(
                added("fedicon"),
                Arm("bn_adapt", "", figures.corrupted("bn_adapt")),
                figures.corrupted(),
            ),
        ],
        sample("cifar10", train=6000, test=1000),
    ),
    "stein": Home(
        "CIFAR-10, Dirichlet 0.5, from scratch",
        f"{BARE} {SMALL} {OWN} data.sites_per_domain=10 data.partition=dirichlet rounds=15",
        [
            Trial(
                added("foogd"), FEDAVG, figures.corrupted(severity=3), "corrupted accuracy, by SAG"
            ),
            Trial(added("foogd"), FEDAVG, figures.seen, "clean accuracy, by SAG", "price"),
        ],
        sample("cifar10", train=6000, test=1000),
        seeds=2,
    ),
    "frozen": Home(
        "CIFAR-10, frozen DINOv2, Dirichlet 0.1",
        f"{FROZEN} data.sites_per_domain=10 data.partition=dirichlet data.alpha=0.1",
        [
            Trial(Arm("closed_form", SOLVED), Arm("a probe by FedAvg", PROBE)),
            detector("foogd", "score_norm", "recipe=closed_form without=[dp_descriptors]"),
        ],
        sample("cifar10", train=1000, test=500),
    ),
    "tuned": Home(
        "CIFAR-10, DINOv2 at 56 pixels",
        f"{FROZEN} data.sites_per_domain=2 rounds=3 without=[mahalanobis,calibration]",
        [Trial(recipe("lora"), Arm("a linear probe", "recipe=linear_probe"))],
        sample("cifar10", train=1000, test=500),
        seeds=2,
    ),
    "private": Home(
        "CIFAR-10, frozen DINOv2, ε = 8",
        f"{FROZEN} data.sites_per_domain=2",
        [
            Trial(Arm("private_head", PRIVATE_HEAD), Arm("dp_sgd", f"{DP_SGD}]"), figures.exact),
            Trial(Arm("dp_sgd", f"{DP_SGD}]"), Arm("no DP", PROBE), figures.exact, aim="price"),
            Trial(
                Arm("dp_statistics", f"{DP_SGD}]"),
                Arm("dp_sgd alone", f"{DP_SGD},dp_statistics]"),
                figures.exact,
                aim="price",
            ),
        ],
        sample("cifar10", train=1000, test=500),
        seeds=2,
    ),
    "targets": Home(
        "NYUv2, several targets",
        "task=multitask recipe=fedavg without=[mahalanobis,calibration] "
        "data.path={source}/nyuv2.zip data.sites_per_domain=3 rounds=8 data.image_size=32 "
        "model.width=0.5",
        [
            Trial(added(name), Arm("one encoder", ""), title="mean score")
            for name in ("fedmtl", "one_by_one")
        ],
        seeds=2,
    ),
    "people": Home(
        "VIPeR and PRID, a frozen ResNet-18",
        "data.path={source}/reid.zip task=reid without=[dp_descriptors,foogd,calibration]",
        [
            Trial(
                Arm("whitening", ""),
                Arm("the encoder's own features", "", figures.untrained),
                title="rank-1",
            )
        ],
        seeds=1,
    ),
    "few_masks": Home(
        "White cells, five masks a class at each site",
        "task=segmentation data.image_size=112 rounds=12 random_geometry.views=4 "
        "data.path={source}/wbc_segment.zip data.labels_per_class=5 "
        "sites.policy=open train.epochs=24 train.max_steps=1 "
        "without=[dp_descriptors,foogd,calibration,group_dro,refits]",
        [Trial(added("pseudo_labels"), Arm("the labelled images alone", ""), title="mIoU")],
        seeds=2,
    ),
    "few_boxes": Home(
        "Blood smears, two annotated images a class",
        "task=detection data.image_size=168 rounds=8 random_geometry.views=4 "
        "data.path={source}/bccd_voc.zip data.labels_per_class=2 "
        "sites.policy=open train.epochs=32 train.max_steps=1 "
        "without=[dp_descriptors,foogd,calibration,group_dro]",
        [Trial(added("pseudo_labels"), Arm("the labelled images alone", ""), title="mAP")],
        seeds=2,
    ),
    "new_hospital": Home(
        "Breast lesions, BUSI unseen",
        f"{DECODER} data.path={{source}}/breast_us_segment.zip data.holdout=busi "
        "refits.alone=false without=[dp_descriptors,foogd,calibration]",
        [
            Trial(
                Arm("refits", ""),
                Arm("the training sites' score", "", figures.error_of_seen),
                figures.error_of_estimate,
                "error of the estimate",
                "less",
            )
        ],
        seeds=2,
    ),
    "ages": Home(
        "Chest X-rays, age in days",
        f"task=regression recipe=fedavg {SMALL} data.path={{own}}/ages.csv "
        "rounds=12 without=[mahalanobis,calibration]",
        [
            Trial(
                Arm("target_scale", ""),
                Arm("raw values", "without=[mahalanobis,calibration,target_scale]"),
                figures.metric("r2"),
                "R²",
            )
        ],
        ages_in_days,
        seeds=5,
    ),
}

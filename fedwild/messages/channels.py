"""Everything that may leave a site is a declared channel. These are in every run."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ChannelSpec:
    """What a channel holds, and what privacy can be given to it."""

    name: str
    description: str
    """Plain words, for a site's record of what left."""
    step: str
    """The step whose reply carries it."""
    public: bool = False
    """It does not depend on the site's records."""
    optional: bool = False
    """The run does without it if a site may not send it."""
    opt_in: bool = False
    """It shows single images, or is handed to other sites, so a policy must name it."""
    sensitivity: float | None = None
    """How far, in L2 norm, one record can move it, if that is bounded."""
    summed: bool = False
    """The server needs only its sum over sites, so it can be masked."""
    counts: tuple[str, ...] = ()
    """Patterns for the names of entries that cannot be negative."""


ANY_STEP = "*"
SAMPLES = "samples"
"""The one channel that shows single images. It leaves only a site that has opted in."""
ACTIVATIONS = "activations"
"""Split learning's channel, from which single images can be rebuilt."""

CORE_CHANNELS = (
    ChannelSpec("profile", "the site's name, domain and computing power", "hello", public=True),
    ChannelSpec("refusal", "why the site declined a request", ANY_STEP, public=True),
    ChannelSpec("budget", "how much of the privacy budget is spent", ANY_STEP, public=True),
    ChannelSpec(
        "classes",
        "the names of the site's classes, and how many rare ones it keeps back",
        "enrol",
        optional=True,
    ),
    ChannelSpec(
        "count", "the number of training images", "enrol", sensitivity=1.0, counts=("images",)
    ),
    ChannelSpec("weights", "the model after training on the site's images", "train", summed=True),
    ChannelSpec(
        "progress",
        "how many validation images the shared model got right",
        "train",
        optional=True,
        counts=("*",),
    ),
    ChannelSpec(
        "usage",
        "the processor time and memory that a round of training took",
        "train",
        optional=True,
    ),
    ChannelSpec(
        "metrics",
        "how many validation and test images the final model got right",
        "evaluate",
        sensitivity=1.0,
        counts=("*",),
    ),
    ChannelSpec(
        "trust",
        "how many test images were flagged, left out or covered, by confidence and by OOD score",
        "evaluate",
        optional=True,
        counts=("*",),
    ),
    ChannelSpec(
        "confusion",
        "how many test images of each class were given each label, and were in their prediction "
        "set; never sent under secure sums",
        "evaluate",
        optional=True,
        counts=("*",),
    ),
    ChannelSpec(
        "membership",
        "how the site's training images rank among its others, by the final model's OOD score and "
        "by its loss; counts only",
        "evaluate",
        optional=True,
        counts=("*",),
    ),
    ChannelSpec(
        SAMPLES,
        "pictures of a few test images, with their true and predicted boxes, masks, joints or "
        "maps; sent only by a site whose policy has send_samples",
        "evaluate",
        optional=True,
    ),
)
FINGERPRINT = ChannelSpec(
    "fingerprint",
    "how many images the site has, roughly how large most are, and how fast its device is",
    "fingerprint",
    optional=True,
    counts=("*",),
)
"""It is asked for only before a run is planned."""
OBJECT_FINGERPRINT = replace(
    FINGERPRINT,
    description="how many images the site has, roughly how large most are and how large the "
    "smaller objects in its training images, and how fast its device is",
)
MASK_FINGERPRINT = replace(
    FINGERPRINT,
    description=f"{OBJECT_FINGERPRINT.description}; and each named class's value in masks",
)
VOLUME_FINGERPRINT = ChannelSpec(
    FINGERPRINT.name,
    "how many volumes the site has, and how fast its device is; of its training volumes, the "
    "rounded median size and spacing, the modalities, each named class's value in masks, and for "
    "CT the rounded range, mean and deviation of the values within masks or, in classification, "
    "of those that are not air",
    FINGERPRINT.step,
    optional=True,
    counts=("images", "side", "gigaflops", "volumes", "spacing", "extent", "modalities", "label*"),
)
SURVEY = ChannelSpec(
    "survey",
    "how many images the site has in each split and in each large class, how many patients or "
    "other groups, and how many files are damaged, blank or nearly the same",
    "survey",
    optional=True,
    counts=("*",),
)
"""It is asked for only by `fedwild inspect --superlink`."""
SHARED_METRICS = ChannelSpec(
    "shared_metrics",
    "the same counts as `metrics` on the test images, for the model before the site fitted it",
    "evaluate",
    optional=True,
    counts=("*",),
)
NOISED_CLASSES = ChannelSpec(
    "class_scores",
    "how many test images of each class the final model got right and wrong",
    "evaluate",
    optional=True,
    sensitivity=1.0,
    counts=("*",),
)
"""It stands in for `confusion` under DP, as the next two do under secure sums."""
MASKED_CONFUSION = ChannelSpec(
    "confusion_sum",
    "how many test images of each class were given each label, and were in their prediction set, "
    "to be summed over the sites",
    "secure_sum.score",
    optional=True,
    summed=True,
    counts=("*",),
)
_CASES = (
    "counts and sums of the final model's answers on the test {examples}, such as histograms of "
    "each class's probability; in wide bands for a class of few {examples}"
)
CASE_COUNTS = ChannelSpec(
    "case_counts", _CASES.format(examples="images"), "evaluate", optional=True, counts=("*",)
)
PATIENT_COUNTS = ChannelSpec(
    "patient_counts", _CASES.format(examples="patients"), "evaluate", optional=True, counts=("*",)
)
SUBGROUP_COUNTS = ChannelSpec(
    "subgroup_counts",
    "the same as `case_counts` for each large group of test images with one value in a column that "
    "the site lists under report_by, and that value",
    "evaluate",
    optional=True,
    counts=("*",),
)
MASKED_CASES = ChannelSpec(
    "case_counts_sum",
    f"{CASE_COUNTS.description}; to be summed over the sites",
    MASKED_CONFUSION.step,
    optional=True,
    summed=True,
    counts=("*",),
)
DATA_PROBLEMS = ChannelSpec(
    "data_problems",
    "how many of the site's images may be mislabelled, are near-duplicates, or are outliers",
    "evaluate",
    optional=True,
    counts=("*",),
)
JOINING = ChannelSpec(
    "joining",
    "the scores on the test images of the site's head alone and of the one that joining gave it, "
    "with an interval on their difference",
    "evaluate",
    optional=True,
)
OWN_BALANCED = ChannelSpec(
    "balanced_accuracy",
    "the final model's balanced accuracy on the test images in whole percent, how many classes "
    "they have, and whether it beats guessing",
    "evaluate",
    optional=True,
    counts=("*",),
)

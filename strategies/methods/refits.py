"""Has sites train alone, and without each domain, once the run's own model is finished."""

from collections.abc import Sequence
from statistics import fmean

import torch

from fedwild.config.schema import Trait
from fedwild.data.listing import some_of
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, add_into, scalars, weights_of
from fedwild.methods.refits import ALONE_STEP, SCORE_STEP, TRAIN_STEP, RefitsOptions
from fedwild.model_spec import ModelSpec
from fedwild.tasks.whole_image import Figure
from strategies.contracts import Federation, Query, Release, Stage
from strategies.folds import folds_of, new_site_estimate


class Refits(Stage):
    """A site may decline any part, and the run then goes without that figure."""

    def __init__(self, options: RefitsOptions) -> None:
        super().__init__()
        self._options = options

    def release(self, federation: Federation, release: Release) -> None:
        config, sites = federation.config, federation.members()
        # A parent run has seen every site, so nothing can be trained without one.
        if len(sites) < 2 or config.start_from:
            return
        if config.providers(Trait.REPLACES_STEP) or config.training_rounds() != config.rounds:
            return
        if config.providers(Trait.PRUNES) and not all(config.model.suits(e.level) for e in sites):
            return
        start = weights_of(federation.model_spec.initialised(config.seed))
        if self._options.alone:
            self._alone(federation, release, start)
        has_domains = len({site.domain or site.name for site in sites}) > 1
        if self._options.folds > 1 and has_domains and not config.providers(Trait.MASKS_SUMS):
            figures = {
                name: figure
                for turn, (name, own) in enumerate(folds_of(sites, self._options.folds).items())
                if (figure := _left_out(federation, start, own, turn))
            }
            release.findings["new_site"] = new_site_estimate(figures, federation.task.headline)

    def _alone(self, federation: Federation, release: Release, start: Channel) -> None:
        models = Query.to_all({"weights": release.weights, "start": start})
        query = Query(ALONE_STEP, {"alone": scalars(alone=0, joined=0, reach=0)}, models)
        for name, reply in federation.each(query, federation.members()).items():
            if told := reply.get("alone"):
                alone, joined, reach = told["alone"], told["joined"], told["reach"].abs()
                ends = joined - alone - reach, joined - alone + reach
                figures = {federation.task.headline: torch.stack([alone, joined, joined, *ends])}
                release.joined[name] = scalars(own_weight=0) | figures
        if untold := [
            each.name for each in federation.members() if each.name not in release.joined
        ]:
            federation.warn(
                f"What joining gave is not known for {some_of(untold)}. A site must have as many "
                "test images as its min_images, and allow the channel 'alone'."
            )


def _left_out(
    federation: Federation, weights: Channel, left_out: Sequence[Participant], fold: int
) -> Figure | None:
    rounds, names = -(-federation.config.rounds // 2), {site.name for site in left_out}
    others = [site for site in federation.members() if site.name not in names]
    for number in range(1, rounds + 1):
        query = Query(
            TRAIN_STEP,
            {"left_out_weights": weights},
            Query.to_all({"weights": weights}),
            {"round": number, "rounds": rounds},
            turn=fold * rounds + number,
        )
        replies = federation.each(query, others).values()
        if not (models := list(filter(None, (each.get("left_out_weights") for each in replies)))):
            return None
        total = Channel()
        for each in models:
            add_into(total, each)
        weights = {
            name: (total[name] / len(models)).to(each.dtype) for name, each in weights.items()
        }
    layout = {"left_out_score": scalars(value=0, images=0)}
    query = Query(SCORE_STEP, layout, Query.to_all({"weights": weights}), turn=fold)
    replies = federation.each(query, left_out).values()
    if not (scores := list(filter(None, (each.get("left_out_score") for each in replies)))):
        return None
    value = min(1.0, fmean(float(each["value"]) for each in scores))
    # No mean of so many shares varies more.
    return Figure(value, value * (1 - value) / max(1.0, sum(float(e["images"]) for e in scores)))


def stages(options: RefitsOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Refits(options)]

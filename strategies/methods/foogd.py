"""FOOGD at the server (Liao et al., 2024): a score model averaged over the sites, or solved."""

from collections.abc import Sequence

import torch

from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, Payload, average_of, stamp_of, weighted_by, weights_of
from fedwild.methods.foogd import CHECK_STEP, SUM_STEP, FOOGDOptions
from fedwild.model_spec import ModelSpec
from fedwild.seeding import seeded_initialisation
from fedwild.training.discriminant import no_sums
from fedwild.trust.guard import add_to_guard
from fedwild.trust.score_mixture import solve_mixture, stopped
from models.score_network import ScoreNetwork
from strategies.contracts import Federation, Query, Release, RoundResult, Stage


class InterleavedScores(Stage):
    """The paper's schedule: the score model travels with the weights in every round."""

    def __init__(self, initial: Channel) -> None:
        super().__init__()
        self.state["score_model"] = initial

    def broadcast(self, site: Participant) -> Payload:
        return {"score_model": self.state["score_model"]}

    def sums(self) -> Payload:
        return {"score_model": weighted_by(1, self.state["score_model"])}

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        if result.sums["score_model"]["count"] > 0:
            self.state["score_model"] = average_of(result.sums["score_model"])
        return {}

    def release(self, federation: Federation, release: Release) -> None:
        add_to_guard(release.guard, {"score_model": self.state["score_model"]}, release.weights)


class FrozenScores(Stage):
    """Fits the score model between rounds, on the latents of the frozen global encoder.

    Averaged scores describe a product of densities, not their mixture. Many short exchanges
    come close to training on pooled latents.
    """

    def __init__(self, options: FOOGDOptions, initial: Channel) -> None:
        super().__init__()
        self._options = options
        self._initial = initial

    def broadcast(self, site: Participant) -> Payload:
        # Until the first fit the state is empty, and sites train without the Stein penalty.
        return dict(self.state) if self._options.sag_weight else {}

    def after_round(self, federation: Federation, weights: Channel) -> None:
        if federation.round % self._options.refresh_every == 0:
            exchanges, with_mmd = self._options.refresh_exchanges, self._options.refresh_mmd
            self.state["score_model"] = self._fit(federation, weights, exchanges, with_mmd)

    def release(self, federation: Federation, release: Release) -> None:
        score = self._fit(federation, release.weights, self._options.final_exchanges, True)
        add_to_guard(release.guard, {"score_model": score}, release.weights)

    def _fit(self, federation: Federation, weights: Channel, exchanges: int, mmd: bool) -> Channel:
        score = self.state.get("score_model", self._initial)
        sites, stamp = federation.full_model_members(), stamp_of(weights)
        for exchange in range(exchanges):
            # Sites keep their latents, so only the first exchange carries the encoder.
            payload = {"score_model": score} | ({} if exchange else {"weights": weights})
            query = Query(
                "foogd.fit",
                expect={"score_model": weighted_by(1, score)},
                send=Query.to_all(payload),
                arguments={
                    "stamp": stamp,
                    "exchange": exchange,
                    "exchanges": exchanges,
                    "mmd": int(mmd),
                },
            )
            total = federation.total(query, sites)
            score, sites = average_of(total.sums["score_model"]), total.sites
        return score


class SolvedScores(Stage):
    """Solves the score model from one sum, and stops its correction on the loss of a second."""

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self._sigma = sigma

    def release(self, federation: Federation, release: Release) -> None:
        model_spec, weights = federation.model_spec, {"weights": release.weights}
        template = no_sums(model_spec.labels, model_spec.skeleton().latent_size)
        query = Query(SUM_STEP, {"latent_sums": template}, Query.to_all(weights))
        total = federation.total(query, federation.full_model_members())
        if total.sums["latent_sums"]["counts"].sum() < 0.5:
            federation.warn(
                "No site has training images enough for its min_images, so foogd fits no detector. "
                "Add images."
            )
            return
        model = solve_mixture(total.sums["latent_sums"], self._sigma)
        if directions := len(model["axes"]):
            query = Query(
                CHECK_STEP,
                expect={"denoising_losses": {"sums": torch.zeros(directions + 1).double()}},
                send=Query.to_all(weights | {"score_model": model}),
            )
            losses = federation.total(query, total.sites).sums["denoising_losses"]["sums"]
            model = stopped(model, losses)
        add_to_guard(release.guard, {"score_model": model}, release.weights)


def stages(options: FOOGDOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    if options.schedule == "solved":
        return [SolvedScores(options.sigma)]
    with seeded_initialisation(seed, "score model"):
        initial = weights_of(ScoreNetwork(model_spec.skeleton().latent_size, options.sigma))
    interleaved = options.schedule == "interleaved"
    return [InterleavedScores(initial) if interleaved else FrozenScores(options, initial)]

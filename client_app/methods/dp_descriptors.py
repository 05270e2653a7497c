"""Describes the site's training images with noised sums."""

from collections.abc import Callable

from client_app.methods import Cost, SitePart
from fedwild.methods.dp_descriptors import STEP, Card
from fedwild.payload import Payload, add_into
from fedwild.privacy.descriptor import SENSITIVITY, add_noise, descriptor_sums, empty_descriptor
from fedwild.privacy.public_features import feature_function
from fedwild.training.inference import batches


class Part(SitePart[Card]):
    """Answers one step, which the gate charges to the site's budget."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {STEP: self._describe}

    def cost(self) -> Cost | None:
        if self.visit.request.step != STEP:
            return None
        [charged] = self.options.planned_releases(self.visit.config)
        return Cost(charged, ("descriptor",))

    def _describe(self) -> Payload:
        visit, classes = self.visit, self.visit.blueprint.labels
        visit.require_real_noise(self.options.epsilon)
        features_of = feature_function(self.options.encoder, visit.device)
        sums = empty_descriptor(classes)
        for batch in batches(visit.task, visit.images("train"), visit.device):
            add_into(sums, descriptor_sums(features_of(batch.images), batch.labels.cpu(), classes))
        std = self.options.mechanism(visit.config).noise_multiplier * SENSITIVITY
        return {"descriptor": add_noise(sums, std, visit.noise("descriptor"))}

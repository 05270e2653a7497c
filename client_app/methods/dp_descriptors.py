"""Describes the site's training images with noised sums."""

from collections.abc import Callable
from dataclasses import replace

from client_app.context import ClientMethod, Cost
from fedwild.messages.wire import Payload, add_into
from fedwild.methods.dp_descriptors import STEP, DPDescriptorsOptions
from fedwild.privacy.descriptor import SENSITIVITY, add_noise, descriptor_sums, empty_descriptor
from fedwild.privacy.public_features import feature_function
from fedwild.training.task import batches


class DPDescriptorsClient(ClientMethod[DPDescriptorsOptions]):
    """Answers one step, which the gate charges to the site's budget."""

    acts_in_training = False

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {STEP: self._describe}

    def cost(self) -> Cost | None:
        if self.context.request.step != STEP:
            return None
        [charged] = self.options.planned_releases(self.context.config)
        return Cost(charged, ("descriptor",))

    def _describe(self) -> Payload:
        site = self.context.site.without_near_duplicates(self.context.request)
        context, classes = replace(self.context, site=site), self.context.model_spec.labels
        context.require_real_noise(self.options.epsilon)
        features_of = feature_function(self.options.encoder, context.device)
        sums = empty_descriptor(classes)
        for batch in batches(context.task, context.images("train"), context.device):
            add_into(sums, descriptor_sums(features_of(batch.images), batch.labels.cpu(), classes))
        std = self.options.mechanism(context.config).noise_multiplier * SENSITIVITY
        return {"descriptor": add_noise(sums, std, context.noise("descriptor"))}

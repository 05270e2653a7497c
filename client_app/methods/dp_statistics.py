"""Adds Gaussian noise to each channel whose sensitivity is bounded."""

import math

from client_app.context import ClientMethod, Cost
from fedwild.messages.channels import ChannelSpec
from fedwild.messages.wire import Payload
from fedwild.methods.dp_statistics import DPStatisticsOptions
from fedwild.privacy.descriptor import add_noise


class DPStatisticsClient(ClientMethod[DPStatisticsOptions]):
    """One release covers all such channels of a reply."""

    def cost(self) -> Cost | None:
        if not (specs := self._specs()):
            return None
        config, step = self.context.config, self.context.request.step
        mechanism = self.options.mechanism(config, step, self.context.site.held_out)
        return Cost(mechanism, tuple(spec.name for spec in specs))

    def protect(self, reply: Payload) -> Payload:
        if (cost := self.cost()) is None:
            return reply
        sensitivity = math.hypot(*(spec.sensitivity or 0 for spec in self._specs()))
        if self.context.request.step != "evaluate":  # No cap touches the images that are scored.
            sensitivity *= self.context.config.data.images_changed_by_one
        std, noise = cost.mechanism.noise_multiplier * sensitivity, self.context.noise("statistics")
        for name in filter(reply.__contains__, cost.channels):  # A policy may bar one.
            # All of these are counts or sums of shares, so a negative value is noise for certain.
            noised = add_noise(reply[name], std, noise)
            reply = reply | {name: {key: value.clamp_min(0) for key, value in noised.items()}}
        return reply

    def _specs(self) -> list[ChannelSpec]:
        return self.options.noised(self.context.config).get(self.context.request.step, [])

"""Sends each deployed site the frozen encoder once, so that no site needs a model hub."""

import torch

from fedwild.config.sections import ResolvedEncoder
from fedwild.encoders import store
from fedwild.messages.protocol import ENCODER_STEP
from fedwild.messages.wire import scalars
from strategies.contracts import Federation, Query, Release, Stage


class EncoderDelivery(Stage):
    """Simulated sites share the server's cache, and are sent nothing."""

    describes_sites = True

    def __init__(self, encoder: ResolvedEncoder) -> None:
        super().__init__()
        self._encoder = encoder

    def meet(self, federation: Federation) -> None:
        self.before_round(federation)

    def release(self, federation: Federation, release: Release) -> None:
        self.before_round(federation)

    def before_round(self, federation: Federation) -> None:
        served = self.state.setdefault("served", {})
        waiting = [site for site in federation.everyone() if site.name not in served]
        if waiting and not federation.is_simulated:
            file = torch.frombuffer(bytearray(store.read(self._encoder)), dtype=torch.uint8)
            query = Query(ENCODER_STEP, send=Query.to_all({"encoder": {"file": file}}))
            served |= scalars(**dict.fromkeys(federation.each(query, waiting), 1))

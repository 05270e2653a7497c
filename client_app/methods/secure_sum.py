"""Masks every channel of which the server needs only the sum, on terms that the site checks."""

import hashlib
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from client_app.context import ClientMethod, client_methods
from client_app.evaluation import counts_to_mask
from fedwild.config.schema import Trait
from fedwild.errors import Refusal
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.messages.channels import MASKED_CONFUSION
from fedwild.messages.updates import Update, UpdateSum
from fedwild.messages.wire import Channel, Payload, nest, stamp_of, unnest
from fedwild.methods.secure_sum import REPEATED_STEPS, REVEAL_STEP, SecureSumOptions, Terms
from fedwild.privacy.masking import MaskingSite, SumLabel, Weighting
from fedwild.privacy.masks import CHECK_CHANNEL, LARGEST_LEAD, are_balanced, opened_level
from fedwild.runs.folder import MAY_CHANGE_ON_RESUME
from models.pruning import slice_weights, strongest_channels


class SecureSumClient(ClientMethod[SecureSumOptions]):
    """In a run with secure sums, no such channel leaves unmasked, whatever the server asks."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        context = self.context
        return {
            REVEAL_STEP: self._reveal,
            MASKED_CONFUSION.step: lambda: counts_to_mask(context, client_methods(context)),
        }

    def conceal(self, reply: Payload) -> tuple[Payload, set[str]]:
        specs, request = self.context.config.channels(), self.context.request
        if not (hidden := {name: each for name, each in reply.items() if specs[name].summed}):
            return reply, set()
        terms, weighting = self._terms(), None
        site = self._site(terms)
        self._check_count()
        if "weights" in hidden:
            hidden["weights"] = self._dense_update(reply, terms)
            # A study's simulated runs share their sites' state, and weigh the same updates anew.
            scope = request.config if self.context.site.is_simulated else None
            origin = _digest(stamp_of(reply["weights"]), scope)
            weighting = Weighting(origin, _digest(terms.shares, terms.levels))
        values = {name: each.double().numpy() for name, each in nest(**hidden).items()}
        # Masks cancel only among sites that were sent the same, so none can be singled out.
        asked = request.model_dump(include={"turn", "classes", "arguments"})
        asked |= terms.model_dump(exclude={"attempt"})
        asked["inbox"] = stamp_of(nest(**self.context.inbox))
        # A resumed run may ask the same question again.
        free = {key.partition(".")[0] for key in MAY_CHANGE_ON_RESUME}
        fixed = {key: each for key, each in request.config.items() if key not in free}
        words = site.mask(
            values,
            self._label(request.step, terms),
            terms.members,
            context=_digest(asked, request.config).encode(),
            question=_digest(asked, fixed),
            weighting=weighting,
        )
        upload = {
            name: torch.from_numpy(np.array(each).view(np.int64)) for name, each in words.items()
        }
        masked = {name: unnest(upload, name) for name in hidden}
        shown = {name: each for name, each in reply.items() if name != "kept"}
        return shown | masked | {CHECK_CHANNEL: {"word": upload[CHECK_CHANNEL]}}, set(hidden)

    def _check_count(self) -> None:
        """Methods weigh statistics by the request's count, which would be a share in disguise."""
        context, data = self.context, self.context.site.data
        if context.config.providers(Trait.NOISES_STATISTICS):
            return
        unlabelled = context.config.providers(Trait.USES_UNLABELLED)
        own = len(data.without_labels() if unlabelled else context.images("train"))
        # Images may come and go during a run.
        if not own / 2 <= context.request.count <= 2 * max(own, data.count("train")):
            raise Refusal(
                "The server counts far more or fewer images than it has. Start a new run."
            )

    def _dense_update(self, reply: Payload, terms: Terms) -> Channel:
        share, level = self._own_share(terms), self.context.request.level
        base, trained = self.context.inbox["weights"], reply["weights"]
        if (sent := max(level, opened_level(terms.levels.values()))) == FULL_LEVEL:
            update = Update.of_full(base, trained)
        else:
            plan = self.context.model_spec.plan()
            kept = strongest_channels(plan, base, PRUNING_RATIOS[sent])
            own = reply.get("kept") or {group: torch.arange(n) for group, n in plan.widths.items()}
            within = {group: torch.searchsorted(own[group], each) for group, each in kept.items()}
            update = Update.of_pruned(base, slice_weights(plan, trained, within), plan, kept)
        if not any(change.any() for change in update.changes.values()):
            raise Refusal("It had nothing to train on, and so would not hide the others' updates.")
        dense = UpdateSum(base, track_coverage=terms.with_coverage)
        dense.add(update, share)
        return dense.as_vectors()

    def _own_share(self, terms: Terms) -> float:
        name, members = self.context.site.policy.name, set(terms.members)
        if not terms.shares.keys() == terms.levels.keys() == members:
            raise Refusal("A secure sum of updates must give every member's share and level.")
        if terms.levels[name] != self.context.request.level:
            raise Refusal("It was asked to train at another level than the other sites were told.")
        if not are_balanced(terms.shares, terms.levels):
            raise Refusal(
                "These shares would expose a site's update. The largest may be at most "
                f"{LARGEST_LEAD} times the total of all but the two largest."
            )
        return terms.shares[name] / math.fsum(terms.shares.values())

    def _reveal(self) -> Payload:
        terms = self._terms()
        seed = self._site(terms).reveal(self._label(terms.step, terms))
        return {"mask_seed": {"bytes": torch.tensor(list(seed), dtype=torch.uint8)}}

    def _terms(self) -> Terms:
        if not self.context.request.delivery:
            raise Refusal("This run has secure sums, and the server asked for an unmasked reply.")
        return Terms.model_validate(self.context.request.delivery)

    def _label(self, step: str, terms: Terms) -> SumLabel:
        """Name a sum by the work that the site did for it, and by nothing else in the request."""
        request, config = self.context.request, self.context.config
        if step in REPEATED_STEPS:
            step += f" {request.arguments[REPEATED_STEPS[step]]}"
        if getattr(config.methods.get("deep_ensemble"), "as_member", False):
            step += f" of member {config.seed}"
        return SumLabel(request.run, request.round, step, terms.attempt)

    def _site(self, terms: Terms) -> MaskingSite:
        site = self.context.site
        private_key, peers = site.masking_keys(terms.members)
        masking = MaskingSite(site.policy.name, private_key, peers, site.policy.state)
        masking.checked_registry(terms.members)
        return masking


def _digest(*documents: Any) -> str:
    return hashlib.sha256(json.dumps(documents, sort_keys=True).encode()).hexdigest()

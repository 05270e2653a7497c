"""A site's side of `strategies.sharing`."""

import torch
from torch import Tensor

from client_app.context import SiteContext
from fedwild.messages.wire import Channel, unpack_json
from fedwild.seeding import derive_seed, generator_for


class PoolShare:
    """Remembers what the site adds to a pooled channel, so as to take it out of the total."""

    def __init__(self, context: SiteContext, channel: str, contribution: Channel) -> None:
        self.contribution = contribution
        self.earlier: Channel = {}
        """The site's part in the total that it was sent, if it has one."""
        memory, total = context.memory(channel), context.inbox.get(channel, {})
        if total:
            about = unpack_json(context.inbox[f"{channel}.about"])
            counted = derive_seed(0, context.site.policy.name) in about["sites"]
            if counted and memory.last_round == about["round"]:
                self.earlier = memory.recall()[channel]
        self.others = {name: each - self.earlier.get(name, 0) for name, each in total.items()}
        """The rest of that total. Empty in the first round."""
        memory.keep({channel: contribution})


def fixed_groups(context: SiteContext, labels: Tensor, rows: int, least: int) -> list[Tensor]:
    """Return up to `rows` disjoint groups of at least `least` examples, in order of label.

    They are the same in every round and run, since the averages of overlapping groups could be
    solved for single images.
    """
    order = torch.randperm(len(labels), generator=generator_for(0, context.site.policy.name))
    order = order[labels[order].argsort(stable=True)]
    count = min(rows, len(order) // max(least, context.min_images))
    return list(order.tensor_split(count)) if count else []


def padded_rows(groups: list[Tensor], rows: int, **averages: list[Tensor]) -> Channel:
    """Return the groups' averages as a report for a relay, with a fixed number of rows."""

    def padded(values: Tensor) -> Tensor:
        return torch.cat([values.float().cpu(), torch.zeros(rows - len(values), *values.shape[1:])])

    counts = torch.tensor([len(group) for group in groups])
    stacked = {name: torch.stack(each) for name, each in averages.items()}
    return {name: padded(each) for name, each in {"counts": counts, **stacked}.items()}

"""Which axes of which tensors must be pruned together."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from models.network import Network

PRODUCERS = (nn.Conv2d, nn.Linear)
NORMS = (nn.BatchNorm2d, nn.GroupNorm)


@dataclass(frozen=True)
class ChannelPlan:
    """A model's channel groups. Tensors that get added share a group."""

    widths: dict[str, int]
    """Each group's channel count. A group is named after the first filter that produces it."""
    producers: dict[str, list[str]]
    """The weights whose filters make each group's channels."""
    axes: dict[str, dict[int, str]]
    """For each prunable tensor, the group that indexes each of its prunable axes."""
    parameter_shapes: dict[str, tuple[int, ...]]


def plan_channels(model: Network, image_size: int) -> ChannelPlan:
    """Trace the model, on the CPU, for its channel groups. Its weights are left as they are."""
    order = list(model.state_dict())
    found = sorted(_coupled_axes(model, image_size), key=lambda group: _first(group[0], order))
    shapes = {name: tuple(tensor.shape) for name, tensor in model.named_parameters()}
    plan = ChannelPlan({}, {}, {}, shapes)
    for producers, members in found:
        group = order[_first(producers, order)].removesuffix(".weight")
        plan.widths[group] = shapes[producers[0]][0]
        plan.producers[group] = sorted(producers, key=order.index)
        for name, axis in members:
            plan.axes.setdefault(name, {})[axis] = group
    return plan


def _first(names: list[str], order: list[str]) -> int:
    return min(map(order.index, names))


def _coupled_axes(
    model: Network, image_size: int
) -> Iterable[tuple[list[str], set[tuple[str, int]]]]:
    from torch_pruning import DependencyGraph

    was_training = model.training
    with torch.enable_grad():
        graph = DependencyGraph().build_dependency(
            model,
            example_inputs=torch.zeros(2, 3, image_size, image_size),
            forward_fn=lambda traced, images: traced.traced_outputs(images),
        )
    model.train(was_training)
    names = {module: name for name, module in model.named_modules()}
    for group in graph.get_all_groups(ignored_layers=model.fixed_width_layers()):
        yield _read_group(graph, group, names)


def _read_group(
    graph: Any, group: Any, names: dict[nn.Module, str]
) -> tuple[list[str], set[tuple[str, int]]]:
    producers: list[str] = []
    members: set[tuple[str, int]] = set()
    for dependency, _ in group:
        layer = dependency.target.module
        if not isinstance(layer, PRODUCERS + NORMS):
            continue
        if isinstance(layer, NORMS) or graph.is_out_channel_pruning_fn(dependency.handler):
            own = layer.state_dict()
            members |= {(f"{names[layer]}.{key}", 0) for key in own if own[key].ndim}
            if isinstance(layer, PRODUCERS):
                producers.append(f"{names[layer]}.weight")
        else:
            members.add((f"{names[layer]}.weight", 1))
    return sorted(set(producers)), members

"""Structured pruning: which channels belong together, which are strongest, and slicing by them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any

import torch
from torch import Tensor, nn

from models.network import Backbone, Network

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
    steps: dict[str, int] = field(default_factory=dict)
    """A group whose width is a multiple of its step stays one when it is narrowed."""


def plan_channels(model: nn.Module, image_size: int, colours: int = 3) -> ChannelPlan:
    """Trace the model, on the CPU, for its channel groups. Its weights are left as they are.

    A plain module keeps its last layer whole, and any group that cannot simply be sliced.
    """
    images = torch.zeros(2, colours, image_size, image_size)
    order = list(model.state_dict())
    found = sorted(_coupled_axes(model, images), key=lambda group: _first(group[0], order))
    shapes = {name: tuple(tensor.shape) for name, tensor in model.named_parameters()}
    plan, steps = ChannelPlan({}, {}, {}, shapes), _channel_steps(model)
    for producers, members in found:
        group = order[_first(producers, order)].removesuffix(".weight")
        plan.widths[group] = shapes[producers[0]][0]
        plan.producers[group] = sorted(producers, key=order.index)
        plan.steps[group] = steps.get(group, 1)
        for name, axis in members:
            plan.axes.setdefault(name, {})[axis] = group
    return plan


def _channel_steps(model: nn.Module) -> dict[str, int]:
    return {
        name: backbone.channel_step
        for path, backbone in model.named_modules()
        if isinstance(backbone, Backbone)
        for name, _ in backbone.named_modules(prefix=path)
    }


def _first(names: list[str], order: list[str]) -> int:
    return min(map(order.index, names))


def _coupled_axes(
    model: nn.Module, images: torch.Tensor
) -> Iterable[tuple[list[str], set[tuple[str, int]]]]:
    from torch_pruning import DependencyGraph

    was_training = model.training
    with torch.enable_grad():
        graph = DependencyGraph().build_dependency(
            model, example_inputs=images, forward_fn=_traced_outputs
        )
    is_plain = not isinstance(model, Network)
    whole = model.fixed_width_layers() if isinstance(model, Network) else _last_layer(model, images)
    model.train(was_training)
    names = {module: name for name, module in model.named_modules()}
    for group in graph.get_all_groups(ignored_layers=whole):
        producers, members = _read_group(graph, group, names)
        if not is_plain or (producers and _can_be_sliced(model, group, members)):
            yield producers, members


def _traced_outputs(model: nn.Module, images: torch.Tensor) -> Any:
    return model.traced_outputs(images) if isinstance(model, Network) else model(images)


@torch.no_grad()
def _last_layer(model: nn.Module, images: torch.Tensor) -> list[nn.Module]:
    """Return the producer that runs last, which need not be the last one defined."""
    called: list[nn.Module] = []
    hooks = [
        layer.register_forward_hook(lambda each, *_: called.append(each))
        for layer in model.modules()
        if isinstance(layer, PRODUCERS)
    ]
    model.eval()(images)
    for hook in hooks:
        hook.remove()
    return called[-1:]


def _can_be_sliced(model: nn.Module, group: Any, members: set[tuple[str, int]]) -> bool:
    """A flattened or concatenated map gives axes of unlike sizes, which share no indices."""
    weights = model.state_dict()
    sizes = {weights[name].shape[axis] for name, axis in members}
    return len(sizes) == 1 and all(_takes_any_width(each.target.module) for each, _ in group)


def _takes_any_width(layer: Any) -> bool:
    if isinstance(layer, PRODUCERS + NORMS):
        return getattr(layer, "groups", getattr(layer, "num_groups", 1)) == 1
    return not isinstance(layer, nn.Parameter) and not (
        isinstance(layer, nn.Module) and layer.state_dict()
    )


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


SHARE_TOLERANCE = 0.005


def narrow_widths(plan: ChannelPlan, ratio: float) -> dict[str, int]:
    """Return each group's width once `ratio` of the model's parameters are removed."""
    widths = _scaled(plan, _width_fraction(plan, ratio))
    for group, step in plan.steps.items():
        if plan.widths[group] % step == 0:
            widths[group] = max(1, round(widths[group] / step)) * step
    return widths


def count_parameters(plan: ChannelPlan, widths: Mapping[str, int]) -> int:
    """Count the parameters of the model that has these group widths."""
    return sum(
        math.prod(narrow_shape(plan, name, shape, widths))
        for name, shape in plan.parameter_shapes.items()
    )


def narrow_shape(
    plan: ChannelPlan, name: str, shape: tuple[int, ...], widths: Mapping[str, int]
) -> tuple[int, ...]:
    """Return the shape that a tensor has at these group widths."""
    groups = plan.axes.get(name, {})
    return tuple(
        widths[groups[axis]] if axis in groups else size for axis, size in enumerate(shape)
    )


def strongest_channels(
    plan: ChannelPlan, weights: Mapping[str, Tensor], ratio: float
) -> dict[str, Tensor]:
    """Return, sorted, each group's channels of largest L1 norm. Ties go to the lower index."""
    kept = {}
    for group, width in narrow_widths(plan, ratio).items():
        filters = [weights[name].detach().cpu().flatten(1) for name in plan.producers[group]]
        strength = torch.cat(filters, dim=1).double().abs().sum(dim=1)
        kept[group] = strength.argsort(descending=True, stable=True)[:width].sort().values
    return kept


def _width_fraction(plan: ChannelPlan, ratio: float) -> float:
    full = count_parameters(plan, plan.widths)

    def excess(fraction: float) -> float:
        return count_parameters(plan, _scaled(plan, fraction)) / full - (1 - ratio)

    # A convolution's cost is quadratic in width.
    fraction = math.sqrt(1 - ratio)
    if abs(excess(fraction)) <= SHARE_TOLERANCE:
        return fraction
    # Layers of fixed width shrink more slowly, so search against the counted cost.
    low, high = 0.0, 1.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (low, middle) if excess(middle) > 0 else (middle, high)
    return low


def _scaled(plan: ChannelPlan, fraction: float) -> dict[str, int]:
    return {group: max(1, round(fraction * width)) for group, width in plan.widths.items()}


Region = tuple[Tensor | EllipsisType, ...]
"""An index into a full tensor."""
WHOLE: Region = (...,)


def kept_region(
    plan: ChannelPlan, name: str, shape: torch.Size, kept: Mapping[str, Tensor]
) -> Region:
    """Return the index of the part of a full tensor that survives pruning."""
    groups = plan.axes.get(name)
    if not groups:
        return WHOLE
    rows = kept[groups[0]] if 0 in groups else torch.arange(shape[0])
    return (rows[:, None], kept[groups[1]]) if 1 in groups else (rows,)


def slice_weights(
    plan: ChannelPlan, weights: Mapping[str, Tensor], kept: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return compact copies of the weights, with only the kept channels."""
    return {
        name: tensor.detach()[kept_region(plan, name, tensor.shape, kept)].clone()
        for name, tensor in weights.items()
    }


def load_resized(
    model: nn.Module, weights: Mapping[str, Tensor], device: torch.device | None = None
) -> None:
    """Give a model copies of these weights, whatever their widths, with channels last.

    The model may be on the meta device, so that a narrow one never exists at full size.
    """
    if weights.keys() != (own := model.state_dict(keep_vars=True)).keys():
        raise ValueError("the weights belong to another architecture")
    layers = dict(model.named_modules(remove_duplicate=False))
    resized = set()
    for name, tensor in weights.items():
        path, _, attribute = name.rpartition(".")
        if tensor.shape != own[name].shape:
            resized.add(layers[path])
        form = torch.channels_last if tensor.ndim == 4 else torch.preserve_format
        copy = tensor.to(device, memory_format=form, copy=True)
        if isinstance(own[name], nn.Parameter):
            layers[path]._parameters[attribute] = nn.Parameter(copy, own[name].requires_grad)
        else:
            layers[path]._buffers[attribute] = copy
    for layer in resized:
        _restate_size(layer)
    if device is not None and device.type != "cpu":
        model.to(device)  # Buffers that are not among the weights.


def _restate_size(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d):
        layer.out_channels = len(layer.weight)
        layer.in_channels = layer.weight.shape[1] * layer.groups
    elif isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = layer.weight.shape
    elif isinstance(layer, nn.BatchNorm2d) and layer.affine:
        layer.num_features = len(layer.weight)
    elif isinstance(layer, nn.GroupNorm) and layer.affine:
        layer.num_channels = len(layer.weight)


def narrow_model(
    model: Network, plan: ChannelPlan, ratio: float, image_size: int, colours: int = 3
) -> None:
    """Keep each group's first channels. The model may be on the meta device."""
    widths = narrow_widths(plan, ratio)
    weights = {
        name: each[tuple(map(slice, narrow_shape(plan, name, each.shape, widths)))]
        for name, each in model.state_dict().items()
    }
    load_resized(model, weights)
    # Without a neck, the latents narrow with the backbone.
    images = torch.zeros(1, colours, image_size, image_size, device=next(model.parameters()).device)
    with torch.no_grad():
        model.latent_size = model.eval()(images).latents.shape[1]
    model.train()


def fusion_share(round_number: int, start: float, decay: float, least: float) -> float:
    """Return DapperFL's alpha (Eq. 2): the global model's share in the one that a site prunes."""
    return max(start * (1 - decay) ** (round_number - 1), least)

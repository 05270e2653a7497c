"""Finds which of a model's channels must be pruned together."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from models.encoders import Encoder
from models.network import Backbone, Network
from models.pruning import ChannelPlan, is_depthwise, load_resized, slice_weights

PRODUCERS = (nn.Conv2d, nn.Linear)
NORMS = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)
Group = tuple[list[str], set[tuple[str, int]]]
"""The weights that produce some channels, and every tensor's axis that they index."""


def plan_channels(model: nn.Module, image_size: int, colours: int = 3) -> ChannelPlan:
    """Trace the model, on the CPU, for its channel groups. Its weights are left as they are.

    A plain module keeps its last layer whole. It and a timm model also keep whole any group that
    cannot simply be sliced. A transformer's groups are its attention heads and its MLPs' units.
    """
    images = torch.zeros(2, colours, image_size, image_size)
    order, is_timm = list(model.state_dict()), any(isinstance(e, Encoder) for e in model.modules())
    shapes = {name: tuple(tensor.shape) for name, tensor in model.named_parameters()}
    plan, steps = ChannelPlan({}, {}, {}, shapes), _channel_steps(model)
    if is_timm and _add_transformer(model, plan):
        return plan
    found = sorted(_coupled_axes(model, images, is_timm), key=lambda group: _first(group[0], order))
    for producers, members in found:
        group = order[_first(producers, order)].removesuffix(".weight")
        plan.widths[group] = shapes[producers[0]][0]
        plan.producers[group] = sorted(producers, key=order.index)
        plan.steps[group] = steps.get(group, 1)
        for name, axis in members:
            plan.axes.setdefault(name, {})[axis] = group
    if is_timm and not _runs(model, plan, images):
        return plan.only([each for each in plan.widths if _runs(model, plan.only([each]), images)])
    return plan


def _add_transformer(model: nn.Module, plan: ChannelPlan) -> bool:
    """Add the groups of a vision transformer, whose tokens keep their width. Say if it is one."""
    from timm.layers import Attention, Mlp

    def add(first: str, second: str, width: int) -> None:
        plan.widths[first], plan.steps[first], plan.producers[first] = width, 1, [f"{first}.weight"]
        for name, axis in ((f"{first}.weight", 0), (f"{first}.bias", 0), (f"{second}.weight", 1)):
            plan.axes[name] = {axis: first}

    def is_bare(layer: nn.Module, *parts: str) -> bool:
        return all(name.startswith(parts) for name in layer.state_dict())

    for path, layer in model.named_modules():
        if type(layer) is Attention and is_bare(layer, "qkv.", "proj.", "q_norm.", "k_norm."):
            add(f"{path}.qkv", f"{path}.proj", layer.num_heads)
            plan.heads[f"{path}.proj.weight", 1] = 1, layer.head_dim
            for kind in ("weight", "bias"):
                plan.heads[f"{path}.qkv.{kind}", 0] = 3, layer.head_dim
    for path, layer in model.named_modules() if plan.heads else ():
        if type(layer) is Mlp and is_bare(layer, "fc1.", "fc2."):
            add(f"{path}.fc1", f"{path}.fc2", len(layer.fc1.weight))
    return bool(plan.heads)


@torch.no_grad()
def _runs(model: nn.Module, plan: ChannelPlan, images: torch.Tensor) -> bool:
    """Try the model with its groups narrowed, since a layer's code may assume their widths."""
    weights, was_training = model.state_dict(), model.training
    kept = {group: torch.arange(min(width, 2 + width // 2)) for group, width in plan.widths.items()}
    try:
        load_resized(model, slice_weights(plan, weights, kept))
        _traced_outputs(model.eval(), images)
    except (RuntimeError, AssertionError, ValueError, IndexError):
        return False
    finally:
        load_resized(model.train(was_training), weights)
    return True


def _channel_steps(model: nn.Module) -> dict[str, int]:
    return {
        name: backbone.channel_step
        for path, backbone in model.named_modules()
        if isinstance(backbone, Backbone)
        for name, _ in backbone.named_modules(prefix=path)
    }


def _first(names: list[str], order: list[str]) -> int:
    return min(map(order.index, names))


def _coupled_axes(model: nn.Module, images: torch.Tensor, is_timm: bool) -> Iterator[Group]:
    from torch_pruning import DependencyGraph

    was_training = model.training
    # It warns of parameters outside any layer, which are dealt with below.
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        graph = DependencyGraph().build_dependency(
            model, example_inputs=images, forward_fn=_traced_outputs
        )
    is_plain = not isinstance(model, Network)
    whole = model.fixed_width_layers() if isinstance(model, Network) else _last_layer(model, images)
    model.train(was_training)
    names = {id(each): name for name, each in (*model.named_modules(), *model.named_parameters())}
    for group in graph.get_all_groups(ignored_layers=whole):
        producers, members = _read_group(graph, group, names)
        if not (is_plain or is_timm) or (
            producers and _can_be_sliced(model, group, members, is_timm)
        ):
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


def _can_be_sliced(
    model: nn.Module, group: Any, members: set[tuple[str, int]], is_timm: bool
) -> bool:
    """A flattened or concatenated map gives axes of unlike sizes, which share no indices."""
    weights = model.state_dict()
    sizes = {weights[name].shape[axis] for name, axis in members}
    return len(sizes) == 1 and all(
        _takes_any_width(each.target.module, is_timm) for each, _ in group
    )


def _takes_any_width(layer: Any, can_be_resized: bool) -> bool:
    """A plain module is given narrow tensors, and its layers' own sizes are not told of them."""
    if isinstance(layer, nn.Parameter):
        return can_be_resized and layer.ndim == 1
    if is_depthwise(layer) or isinstance(layer, nn.LayerNorm):
        return can_be_resized
    if isinstance(layer, PRODUCERS + NORMS):
        return getattr(layer, "groups", getattr(layer, "num_groups", 1)) == 1
    return not (isinstance(layer, nn.Module) and layer.state_dict())


def _read_group(graph: Any, group: Any, names: dict[int, str]) -> Group:
    producers: list[str] = []
    members: set[tuple[str, int]] = set()
    for dependency, _ in group:
        layer = dependency.target.module
        if isinstance(layer, nn.Parameter):
            members.add((names[id(layer)], 0))
        if not isinstance(layer, PRODUCERS + NORMS):
            continue
        name, is_by_channel = names[id(layer)], isinstance(layer, NORMS) or is_depthwise(layer)
        if is_by_channel or graph.is_out_channel_pruning_fn(dependency.handler):
            members |= {(f"{name}.{key}", 0) for key, e in layer.state_dict().items() if e.ndim}
            producers += [f"{name}.weight"] * (not is_by_channel)
        else:
            members.add((f"{name}.weight", 1))
    return sorted(set(producers)), members

"""Reads a published encoder: `config.json` and `model.safetensors`, from the hub or a folder."""

import json
import sys
from pathlib import Path
from typing import Any, cast

import torch
from pydantic import BaseModel, PositiveFloat, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from fedwild.config.sections import ResolvedEncoder
from fedwild.data.files import Folder
from fedwild.encoders import store
from fedwild.encoders.hub import FILES, fetch
from fedwild.errors import InputError
from fedwild.messages.wire import Channel, weights_of
from models.encoders import Encoder

RENAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer.": "blocks.",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}
QUERY = "attention.attention.query"
PROJECTIONS = ("query", "key", "value")
SIZES = {
    "hidden_size": "embed_dim",
    "num_hidden_layers": "depth",
    "num_attention_heads": "num_heads",
    "patch_size": "patch_size",
}


def is_described_by(about: dict[str, Any]) -> bool:
    """Say whether a model's config is that of a DINOv2."""
    return about.get("model_type") == "dinov2" and about.keys() >= SIZES.keys()


def in_timm_layout(about: dict[str, Any], weights: Channel) -> tuple[dict[str, Any], Channel]:
    """Return the config and weights that timm would have published."""
    if about.get("use_swiglu_ffn"):
        raise InputError("model.encoder: take the giant DINOv2 from timm's own repository.")
    renamed = {_renamed(name): tensor for name, tensor in weights.items()}
    for name in [name for name in renamed if QUERY in name]:
        parts = [renamed.pop(name.replace("query", each)) for each in PROJECTIONS]
        renamed[name.replace(QUERY, "attn.qkv")] = torch.cat(parts)
    renamed.pop("embeddings.mask_token", None)
    arguments = {timms: about[theirs] for theirs, timms in SIZES.items()}
    return {"architecture": "vit_small_patch14_dinov2", "model_args": arguments}, renamed


def _renamed(name: str) -> str:
    for theirs, timms in RENAMES.items():
        name = name.replace(theirs, timms)
    return name


class _Scaling(BaseModel, allow_inf_nan=False):
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class _Stated(BaseModel, allow_inf_nan=False):
    """What a config may change of its architecture. Sites build it, so arguments are numbers."""

    model_args: dict[str, bool | int | float] = {}
    pretrained_cfg: _Scaling = _Scaling()


def prepare(
    source: str, image_size: int, joins_patches: bool = False, in_stripes: bool = False
) -> ResolvedEncoder:
    """Store the encoder's weights as they are for images of this size, and describe it."""
    files = _find(source, FILES[0]), _find(source, FILES[1])
    wanted = source, image_size, joins_patches, in_stripes
    key = wanted, *((each, Folder(each.parent).stamp(each.name)) for each in files)
    if key not in _prepared or not store.holds(_prepared[key]):
        about, weights = _read(source, *files)
        _prepared[key] = _stored(about, weights, *wanted)
    return _prepared[key]


_prepared: dict[object, ResolvedEncoder] = {}
"""The runs of a study would each spend a second on the same files."""


def _stored(
    about: dict[str, Any],
    weights: Channel,
    source: str,
    image_size: int,
    joins_patches: bool,
    in_stripes: bool,
) -> ResolvedEncoder:
    if is_described_by(about):
        about, weights = in_timm_layout(about, weights)
    architecture = _architecture(source, about)
    stated = _stated(source, about)
    try:
        encoder = Encoder(
            architecture,
            stated.model_args,
            image_size,
            joins_patches=joins_patches,
            in_stripes=in_stripes,
        ).eval()
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"model.encoder: timm cannot build {architecture} from the model_args of {source} "
            f"({error}). Upgrade timm, or choose another model."
        ) from None
    _require_whole_patches(encoder.network, image_size, source)
    _load_into(encoder.network, weights, source)
    usual = cast(dict[str, Any], encoder.network.pretrained_cfg)
    settings = usual | stated.pretrained_cfg.model_dump(exclude_none=True)
    return ResolvedEncoder(
        source=source,
        architecture=architecture,
        arguments=tuple(sorted(stated.model_args.items())),
        image_size=image_size,
        features=_feature_count(encoder, image_size, source),
        joins_patches=joins_patches,
        in_stripes=in_stripes,
        mean=settings["mean"],
        std=settings["std"],
        digest=store.put(save(weights_of(encoder.network), store.METADATA)),
    )


def _read(source: str, about_file: Path, weights_file: Path) -> tuple[dict[str, Any], Channel]:
    try:
        about = dict(json.loads(about_file.read_bytes()))
        return about, load_file(weights_file)
    except (OSError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"model.encoder: {source} needs a sound {' and '.join(FILES)} ({error}). "
            "Download both from the model's page."
        ) from None


def _find(source: str, name: str) -> Path:
    if (folder := Path(source).expanduser()).is_dir():
        return folder / name
    if folder.is_absolute() or source.startswith("."):
        raise InputError(f"model.encoder: there is no folder {source}.")
    return fetch(source if "/" in source else f"timm/{_with_tag(source)}", name)


def _with_tag(name: str) -> str:
    import timm

    settings = timm.get_pretrained_cfg(name) if timm.is_model(name) and "." not in name else None
    return f"{name}.{settings.tag}" if settings and settings.tag else name


def _architecture(source: str, about: dict[str, Any]) -> str:
    import timm

    name = about.get("architecture")
    if not (isinstance(name, str) and name in timm.list_models()):
        raise InputError(
            f"model.encoder: {source} is neither a timm model nor DINOv2. Choose one that is, "
            "such as timm/resnet18.a1_in1k or facebook/dinov2-small."
        )
    return name


def _stated(source: str, about: dict[str, Any]) -> _Stated:
    try:
        return _Stated.model_validate({k: v for k, v in about.items() if v is not None})
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"][:2]))
        raise InputError(
            f"model.encoder: FedWild cannot follow {key} in the config.json of {source}. Choose a "
            "model whose model_args are all numbers, with a mean and std for each of three colours."
        ) from None


def _require_whole_patches(network: torch.nn.Module, image_size: int, source: str) -> None:
    """A transformer would drop the pixels beyond its last whole patch."""
    patch = getattr(getattr(network, "patch_embed", None), "patch_size", (1,))
    if image_size % (side := patch[0] if isinstance(patch, tuple) else patch):
        raise InputError(
            f"{source} cuts images into patches of {side} pixels, which do not divide "
            f"data.image_size={image_size}. Try {side * (image_size // side + 1)}."
        )


def _load_into(network: torch.nn.Module, weights: Channel, source: str) -> None:
    # timm's own filter resamples position embeddings for the image size.
    adapt = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    try:
        missing, _ = network.load_state_dict(
            adapt(weights, network) if adapt else weights, strict=False
        )
    except RuntimeError:
        missing = ["tensors of the right shapes"]
    if missing:
        raise InputError(
            f"model.encoder: the weights of {source} do not fit its architecture: they lack "
            f"{missing[0]}. Download both of its files again."
        )


@torch.no_grad()
def _feature_count(encoder: Encoder, image_size: int, source: str) -> int:
    try:
        return int(encoder(torch.zeros(1, 3, image_size, image_size)).shape[1])
    except (RuntimeError, AssertionError):
        raise InputError(
            f"{source} cannot take images of {image_size} pixels. Try data.image_size=224."
        ) from None

"""What a site says of its training volumes for a plan, and how the server reads that."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from fedwild.data.contract import Examples
from fedwild.data.domain import CachedExamples
from fedwild.data.volumes.geometry import Floats
from fedwild.data.volumes.statistics import VolumeStatistics, Window
from fedwild.errors import Refusal
from fedwild.messages.wire import Channel, scalars
from fedwild.tasks.mask_values import code_of, values_channel
from fedwild.tasks.volumes.options import MOST_MODALITIES
from fedwild.tasks.volumes.task import scans_of
from fedwild.training.task import zeros

STEP_HU = 10


def empty_fingerprint() -> Channel:
    """Return the layout of `fingerprint_of`."""
    return scalars(volumes=0, modalities=0) | {
        "spacing": zeros(3),
        "extent": zeros(3),
        "modality_names": zeros(MOST_MODALITIES),
        "windows": zeros(MOST_MODALITIES, 4),
        **values_channel(),
    }


def fingerprint_of(examples: Examples, named: Sequence[str], least: int) -> Channel:
    """Return rounded statistics, each of at least so many scans. Only `named` classes may leave."""
    channel, geometry, samples = empty_fingerprint(), [], []
    for scan in scans_of(examples):
        geometry.append([scan.spacing, scan.spacing * scan.shape])
        values = scan.voxels[(slice(None), *np.asarray(scan.spots).T)].T
        samples.append(
            np.where(scan.is_ct, values * scan.moments[:, 1] + scan.moments[:, 0], np.nan)
        )
    counts = {each.shape[1] for each in samples}
    if len(counts) != 1 or (count := counts.pop()) > MOST_MODALITIES:
        raise Refusal(
            f"Its volumes must all have the same number of modalities, up to {MOST_MODALITIES}."
        )
    spacing, extent = np.median(geometry, axis=0)
    channel |= scalars(volumes=len(examples), modalities=count)
    channel |= {"spacing": _rounded(spacing, 3), "extent": _rounded(extent, 2)}
    pooled = np.concatenate(samples).T
    for index in range(count if sum(len(each) > 0 for each in samples) >= least else 0):
        if np.isfinite(own := pooled[index]).all():
            low, high = np.percentile(own, (0.5, 99.5)) / STEP_HU
            own = own.clip(low * STEP_HU, high * STEP_HU) / STEP_HU
            steps = np.floor(low), np.floor(high) + 1, own.mean().round(), np.floor(own.std()) + 1
            channel["windows"][index] = torch.tensor(steps) * STEP_HU
    labelling = cast(CachedExamples, examples).entries()[0].details.labelling
    for index, name in enumerate(labelling.modalities):
        channel["modality_names"][index] = code_of(name) if name else 0
    return channel | values_channel(zip(labelling.names, labelling.values, strict=True), named)


def statistics_in(channel: Channel) -> VolumeStatistics | None:
    """Return what a fingerprint says, if it is whole."""
    count, sizes = int(channel["modalities"]), torch.cat([channel["spacing"], channel["extent"]])
    if not (channel["volumes"] >= 1 and 1 <= count <= MOST_MODALITIES and sizes.min() > 0):
        return None
    return VolumeStatistics(
        round(float(channel["volumes"])),
        tuple(channel["spacing"].tolist()),
        tuple(channel["extent"].tolist()),
        tuple(f"{each:.0f}" if each else "" for each in channel["modality_names"][:count].tolist()),
        tuple(
            Window(low=low, high=high, mean=mean, deviation=deviation)
            if low < high and deviation > 0
            else None
            for low, high, mean, deviation in channel["windows"][:count].tolist()
        ),
    )


def _rounded(values: Floats, digits: int) -> torch.Tensor:
    return torch.tensor([float(f"{each:.{digits}g}") for each in values], dtype=torch.float64)

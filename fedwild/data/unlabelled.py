"""Images without a class: those that are filed as such, and those whose label is set aside."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedwild.data.classes import class_key
from fedwild.data.domain import DomainImages, Indices


def first_of_each_class(
    holdings: Sequence[tuple[DomainImages, Indices]], most: int | None, ranks: Indices
) -> list[NDArray[np.bool_]]:
    """Say, for each holding, which images are among the `most` first of their class, by rank."""
    chosen = np.concatenate([each.has_label()[indices] for each, indices in holdings])
    if most is not None:
        names = [np.array([*map(class_key, each.classes)])[each.labels[i]] for each, i in holdings]
        order = ranks.argsort()
        shuffled = np.concatenate(names)[order]
        for name in np.unique(shuffled):
            chosen[order[shuffled == name][most:]] = False
    return np.split(chosen, np.cumsum([len(indices) for _, indices in holdings])[:-1])

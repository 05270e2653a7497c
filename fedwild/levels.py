"""Device levels, as in DapperFL (Jia et al., 2024)."""

from typing import Annotated

from pydantic import Field

PRUNING_RATIOS = {1: 0.0, 2: 0.2, 3: 0.4, 4: 0.6, 5: 0.8}
"""The share of a model's parameters that each level leaves out."""
FULL_LEVEL = 1

Level = Annotated[int, Field(ge=min(PRUNING_RATIOS), le=max(PRUNING_RATIOS))]

"""FedWild's aggregation as Flower strategies, for use in any Flower app.

The names in `__all__` are public. Every submodule is internal.
"""

from strategies.flower import FOOGD, DapperFL, GroupDRO

__all__ = ["FOOGD", "DapperFL", "GroupDRO"]

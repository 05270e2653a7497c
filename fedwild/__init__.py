"""FedWild: federated computer vision that holds up at sites it has never seen.

The names in `__all__` are public. Every submodule is internal.
"""

from fedwild.errors import FedWildError, InputError
from fedwild.installation import require_own_packages

__all__ = ["FedWildError", "InputError", "__version__"]
__version__ = "0.1.0"

require_own_packages()

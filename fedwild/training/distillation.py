"""Teaching one model another's answers (Hinton et al., 2015)."""

from torch import Tensor
from torch.nn import functional


def divergences(student: Tensor, teacher: Tensor, temperature: float = 1.0) -> Tensor:
    """Return each row's KL divergence from the teacher, scaled to keep gradients' size."""
    said, wanted = ((each / temperature).log_softmax(dim=1) for each in (student, teacher))
    terms = functional.kl_div(said, wanted, reduction="none", log_target=True)
    return temperature**2 * terms.sum(dim=1)

"""Options for local fine-tuning."""

from pydantic import Field

from fedwild.methods import PersonalOptions


class FinetuneOptions(PersonalOptions):
    """Each site goes on training the finished model on its own images, and keeps the result."""

    source = "Wang et al., Federated Evaluation of On-device Personalization, 2019"
    needs_whole_step = False
    order = 6
    neutral = {}

    epochs: int = Field(default=3, ge=1, description="Passes over the site's training images.")
    lr_share: float = Field(default=0.1, gt=0, le=1, description="The share of `train.lr` to use.")

"""Options for regression."""

from typing import TYPE_CHECKING

from fedwild.config.schema import Need, TaskOptions

if TYPE_CHECKING:
    from fedwild.data.reader import Reader


class RegressionOptions(TaskOptions):
    """One number for each image, with an interval around it."""

    name = "regression"
    implementation = "fedwild.tasks.quantities.task:Regression"
    metrics_sent = "the sums of the {images}' true values, and of the {model}'s errors on them"

    def reader(self) -> "Reader":
        from fedwild.tasks.quantities.reader import ImagesWithNumbers

        return ImagesWithNumbers()

    def has_classes(self) -> bool:
        return False

    def meets(self) -> set[Need]:
        return {Need.WHOLE_IMAGE, Need.NUMBER, Need.IMAGES, Need.RESTYLING, Need.PLAIN_LOSS}

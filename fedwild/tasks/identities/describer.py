"""A point on the unit sphere, near those of other images of the same person."""

from typing import Any

from numpy.typing import NDArray
from PIL import Image

from fedwild.tasks.describer import Answer, Describer, Fields, Row

NUMBERS_SHOWN = 3


class EmbeddingsDescriber(Describer):
    """It means something only beside another, so there is nothing to draw."""

    keys = ("embedding",)
    is_spatial = False

    def fields(self, answer: Answer) -> Fields:
        return {self.key: answer.predicted[self.key].tolist()}

    def files(self, answer: Answer) -> dict[str, Image.Image | NDArray[Any]]:
        return {"embeddings": answer.predicted[self.key]}

    def cells(self, prediction: Fields) -> dict[str, str]:
        start = " ".join(f"{each:+.3f}" for each in prediction[self.key][:NUMBERS_SHOWN])
        return {f"Embedding ({self.shape[0]} numbers)": f"{start} ..."}

    def columns(self) -> list[str]:
        return [f"embedding_{index}" for index in range(self.shape[0])]

    def rows(self, prediction: Fields) -> list[Row]:
        return [dict(zip(self.columns(), prediction[self.key], strict=True))]

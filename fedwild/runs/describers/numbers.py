"""The numbers of a user's task."""

from fedwild.runs.describers.contract import Answer, Describer, Fields, Row

NUMBERS_SHOWN = 6


class Numbers(Describer):
    """They are the model's own outputs, as the task's loss takes them."""

    keys = ("outputs",)
    is_spatial = False

    def fields(self, answer: Answer) -> Fields:
        return {self.key: answer.predicted[self.key].tolist()}

    def cells(self, prediction: Fields) -> dict[str, str]:
        shown = " ".join(f"{each:.4g}" for each in prediction[self.key][:NUMBERS_SHOWN])
        return {"Outputs": shown + " ..." * (self.shape[0] > NUMBERS_SHOWN)}

    def columns(self) -> list[str]:
        return [f"output_{index}" for index in range(self.shape[0])]

    def rows(self, prediction: Fields) -> list[Row]:
        return [dict(zip(self.columns(), prediction[self.key], strict=True))]


DESCRIBER = Numbers

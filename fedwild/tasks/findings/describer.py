"""The findings that an image is said to show, and every finding's probability."""

from fedwild.tasks.describer import Answer, Describer, Fields, Row, joined_names
from fedwild.text import percent


class FindingsDescriber(Describer):
    """Findings come in order of probability. Without thresholds, one is named from even odds up."""

    keys = ("finding_probabilities",)
    is_spatial = False

    def fields(self, answer: Answer) -> Fields:
        probabilities, names = answer.predicted[self.key], self.task.classes
        is_named = answer.predicted.get("findings", probabilities >= 0.5)
        order = (-probabilities).argsort(kind="stable")
        return {
            "labels": [names[at] for at in order if is_named[at]],
            "probabilities": {names[at]: float(probabilities[at]) for at in order},
        }

    def cells(self, prediction: Fields) -> dict[str, str]:
        named = (f"{n} {percent(prediction['probabilities'][n])}" for n in prediction["labels"])
        return {"Findings": ", ".join(named) or "none"}

    def columns(self) -> list[str]:
        return ["labels"]

    def last_columns(self) -> list[str]:
        return [f"probability_{name}" for name in self.task.classes]

    def rows(self, prediction: Fields) -> list[Row]:
        each = {f"probability_{name}": p for name, p in prediction["probabilities"].items()}
        return [{"labels": joined_names(prediction["labels"]), **each}]

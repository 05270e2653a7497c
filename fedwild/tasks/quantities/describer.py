"""An image's value, with its interval."""

from fedwild.tasks.describer import Answer, Describer, Fields, Row


class ValueDescriber(Describer):
    """A model that was not calibrated gives no interval."""

    keys = ("value",)
    is_spatial = False

    def fields(self, answer: Answer) -> Fields:
        ends = answer.predicted["interval"].tolist() if "interval" in answer.predicted else None
        return {"value": float(answer.predicted["value"][0]), "interval": ends}

    def cells(self, prediction: Fields) -> dict[str, str]:
        ends = " to ".join(f"{each:.4g}" for each in prediction["interval"] or ())
        return {"Value": f"{prediction['value']:.4g}", "Interval": ends or "not calibrated"}

    def columns(self) -> list[str]:
        return ["value", "low", "high"]

    def rows(self, prediction: Fields) -> list[Row]:
        values = [prediction["value"], *(prediction["interval"] or ())]
        return [dict(zip(self.columns(), map(Exact, values), strict=False))]


class Exact(float):
    """A number in the user's own unit, of which a fixed count of decimals might keep nothing."""

    def __format__(self, specification: str) -> str:
        return super().__format__(".7g")

"""Each test case's own scores, and pictures of the worst. They name files, and stay at the site."""

import io
from collections.abc import Callable, Sequence
from typing import ClassVar

from PIL import Image, ImageDraw

from fedwild.documents import Notes
from fedwild.tasks.palette import class_colour, font, one_line
from fedwild.text import as_csv
from fedwild.trust.scoring import Scored

MOST_DRAWN = 6
SIDE = 256
_LINE, _GAP = 22, 4


class Cases:
    """A subclass scores some examples when it is made, and notes each."""

    columns: ClassVar[tuple[str, ...]]
    """They follow `path` and `class`."""
    score_name: ClassVar[str] = "Dice"
    titles: ClassVar[tuple[str, str, str]] = ("Image", "Truth", "Predicted")
    scored: Scored

    def __init__(self, classes: Sequence[str], objects: Sequence[int]) -> None:
        self._classes, self._objects = classes, objects
        self._cases: list[tuple[float, str, dict[int, Sequence[float | None]]]] = []
        self._worst: list[tuple[float, str, list[Image.Image]]] = []

    def note(
        self,
        path: str,
        score: float | None,
        figures: dict[int, Sequence[float | None]],
        panels: Callable[[], list[Image.Image]],
    ) -> None:
        """Keep a case's figures by class. Its score is None if it has no object and got none."""
        self._cases.append((1 if score is None else score, path, figures))
        if score is not None and (len(self._worst) < MOST_DRAWN or score < self._worst[-1][0]):
            drawn = [*self._worst, (score, path, panels())]
            self._worst = sorted(drawn, key=lambda each: each[0])[:MOST_DRAWN]

    def rows(self) -> list[Notes]:
        """Return a row for each class that a case has or was given, the worst case first."""
        return [
            {"path": path, "class": self._classes[index]}
            | {name: each and round(each, 4) for name, each in zip(self.columns, own, strict=True)}
            for _, path, figures in sorted(self._cases, key=lambda each: each[:2])
            for index, own in figures.items()
        ]

    def table(self) -> bytes:
        """Return the `rows` as CSV."""
        return as_csv(("path", "class", *self.columns), (list(row.values()) for row in self.rows()))

    def sheet(self) -> bytes:
        """Return a PNG of the worst cases."""
        step, top = SIDE + _GAP, _LINE * (1 + -(-len(self._objects) // 3))
        height = top + sum(panels[0].height + _LINE for *_, panels in self._worst)
        sheet = Image.new("RGB", (3 * step, height), "white")
        pen = ImageDraw.Draw(sheet)
        for place, index in enumerate(self._objects):
            x, y = place % 3 * step, place // 3 * _LINE
            pen.rectangle((x + 2, y + 4, x + 16, y + 18), class_colour(index))
            pen.text((x + 22, y + 3), one_line(self._classes[index], 30), "black", font(13))
        for column, title in enumerate(self.titles):
            pen.text((column * step + 2, top - _LINE + 3), title, "black", font(13))
        for score, path, panels in self._worst:
            title = one_line(f"{self.score_name} {score:.2f}  {path}", 100)
            pen.text((2, top + 3), title, "black", font(13))
            for column, panel in enumerate(panels):
                sheet.paste(panel, (column * step, top + _LINE))
            top += panels[0].height + _LINE
        file = io.BytesIO()
        sheet.save(file, "PNG")
        return file.getvalue()

"""What a page is made of. Sections say what to show; the template alone writes markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fedwild.trust.estimates import Estimate
from server_app.report.heatmap import Heatmap
from server_app.report.plot import Plot


@dataclass(frozen=True)
class Text:
    """A paragraph. A caution is what the reader must not miss."""

    text: str
    tone: Literal["lead", "plain", "note", "caution"] = "plain"


@dataclass(frozen=True)
class Bullets:
    """A list of sentences."""

    items: Sequence[str]
    tone: Literal["plain", "caution"] = "plain"
    title: str = ""


@dataclass(frozen=True)
class Questions:
    """Questions, each with its answer."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Tile:
    """One large figure."""

    label: str
    value: str
    details: Sequence[str] = ()
    unseen: bool = False


@dataclass(frozen=True)
class Name:
    """A cell of text, with a smaller line below it."""

    text: str
    detail: str = ""


@dataclass(frozen=True)
class Share:
    """A cell that draws a share and its interval on a scale from 0 to 1."""

    estimate: Estimate | None
    unseen: bool = False
    target: float | None = None
    about: str = ""


@dataclass(frozen=True)
class Bar:
    """A cell with a figure, and a bar of that share of the cell's width."""

    text: str
    share: float


@dataclass(frozen=True)
class Ranged:
    """A cell with a figure, and its interval in small print below."""

    text: str
    range: str = ""


Cell = str | Name | Share | Bar | Ranged
"""A plain string is a figure: it is set to the right, and never broken."""
Rows = list[Sequence[Cell]]


@dataclass(frozen=True)
class Table:
    """On a screen, rows beyond `shown` wait behind a switch. Print has them all."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    shown: int = 12


@dataclass(frozen=True)
class Row:
    """Blocks that stand side by side where there is room."""

    items: Sequence[Tile | Plot | Heatmap | Table]


@dataclass(frozen=True)
class Gallery:
    """Images, each drawn several ways."""

    title: str
    captions: Sequence[Sequence[str]]
    """Of an image's pictures, in the groups that stay together."""
    images: Sequence[Sequence[str]]
    """Each image's pictures, as JPEG files in base64."""

    def grouped(self, pictures: Sequence[str]) -> list[list[tuple[str, str]]]:
        """Return one image's pictures, each with its caption, in their groups."""
        remaining = iter(pictures)
        return [[(caption, next(remaining)) for caption in group] for group in self.captions]


@dataclass(frozen=True)
class Legend:
    """Names, each with the colour that stands for it, in hex."""

    colours: Sequence[tuple[str, str]]


Block = Text | Bullets | Questions | Table | Row | Plot | Heatmap | Gallery | Legend


@dataclass(frozen=True)
class Section:
    """A heading, which the page's index links to, and what stands under it."""

    anchor: str
    title: str
    blocks: Sequence[Block]


def note(text: str) -> Text:
    """Return the small print: how to read a figure, or why there is none."""
    return Text(text, "note")

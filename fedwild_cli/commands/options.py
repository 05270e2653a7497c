"""Options that several commands have."""

from typing import Annotated

import typer

Adapt = Annotated[
    str | None,
    typer.Option(
        metavar="METHOD",
        help="First adapt to these images, without labels: bn_adapt, fedicon or none. "
        "Default: as the run's recipe does.",
    ),
]

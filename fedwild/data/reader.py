"""What a task's data looks like on disk, and how one example of it is read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

from fedwild.data.decoding import Decoded, decode_file
from fedwild.data.files import Files
from fedwild.data.formats import is_image
from fedwild.data.groups import NONE
from fedwild.data.listing import Entry, Listing
from fedwild.data.options import OF_TABLES, DataOptions
from fedwild.data.parallel import File, Result, decoded_ahead
from fedwild.errors import InputError


@dataclass(frozen=True)
class Reader:
    """Subclasses are frozen dataclasses too: their fields name the cache that they fill."""

    layout: ClassVar[str]
    """What to put under a domain's folder, for messages."""
    without_classes: ClassVar[str] = ""
    """What else to say, after a space, of data in which too few classes were found."""
    labels_images: ClassVar[bool] = False
    """Each example has one class, its entry's `label`. Otherwise classes are in annotations."""
    describes_whole_images: ClassVar[bool] = False
    """Its annotations say nothing of places, so an image can keep its proportions."""
    reads_points: ClassVar[bool] = False
    """Its examples are point clouds, and not images."""
    decodes_in_threads: ClassVar[bool] = False
    """Several of its examples may be decoded at once."""

    options: DataOptions = field(
        default_factory=DataOptions, kw_only=True, repr=False, compare=False
    )
    """What `list` reads a table by."""

    @property
    def least_classes(self) -> int:
        """How many classes the training data must have. A subclass may assign a number."""
        return 0

    def using(self, options: DataOptions) -> Self:
        """Return the reader that lists data as these settings say."""
        return replace(self, options=options)

    def recognises(self, files: Files, paths: Sequence[str]) -> bool:
        """Say whether these files can hardly be anything but this reader's data."""
        return False

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        """List a data set. With `own_domain`, it is one site's data, and gives that one domain."""
        raise NotImplementedError

    def list_as_set(
        self, source: str | Path, options: DataOptions, cache: Path, own_domain: str | None = None
    ) -> Listing:
        """List the data set that these settings were given for, and refuse any that did nothing."""
        listing = self.using(options).list(source, cache, own_domain)
        for key in OF_TABLES:
            if getattr(options, key) not in (None, (), NONE) and key not in listing.settings_used:
                raise InputError(
                    f"data.{key} does nothing, since no such column of a table is read for "
                    f"{source}. Unset it, or give a table that has the column as the path."
                )
        return listing

    def each_decoded(
        self, decode: Callable[[File], Result], files: Iterable[File]
    ) -> Iterator[Result]:
        """Return what `map` would, as fast as this reader allows."""
        return (decoded_ahead if self.decodes_in_threads else map)(decode, files)

    def is_input(self, files: Files, path: str) -> bool:
        """Say whether a model of this task could be asked about the file."""
        return is_image(files, path)

    def decode_input(self, files: Files, path: str, options: DataOptions) -> Decoded | str:
        """Return a file without annotations as the model sees it, or its problem in words."""
        return decode_file(files, path, options.input_spec(self))

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        """Return an example with its annotations, which index the domain's `classes`."""
        return self.decode_input(files, entry.path, options)

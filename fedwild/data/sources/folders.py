"""Class folders: `[<domain>/][<split>/]<class>/<image>`, on disk or in a zip."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from fedwild.data.classes import class_key, refuse_ambiguity, tidy_name
from fedwild.data.contract import Split
from fedwild.data.files import Files, is_leftover
from fedwild.data.formats import is_image
from fedwild.data.listing import Domain, Entry, Listing, Problem, some_of, split_named
from fedwild.errors import InputError

LAYOUTS = "<domain>/<class>/<image> or <domain>/<train|val|test>/<class>/<image>"


@dataclass
class Branch:
    """A folder: its own images, its subfolders, and how many images lie at each depth below."""

    name: str
    images: list[str] = field(default_factory=list)
    folders: dict[str, "Branch"] = field(default_factory=dict)
    depths: Counter[int] = field(default_factory=Counter)

    @property
    def depth(self) -> int:
        """How many folders down most images lie. A stray file must not decide the layout."""
        return max(self.depths, key=lambda depth: (self.depths[depth], depth), default=0)

    @property
    def filled(self) -> list["Branch"]:
        """The subfolders with an image somewhere below them."""
        return [folder for folder in self.folders.values() if folder.depths]

    def all_images(self) -> Iterator[str]:
        """Yield the images at any depth."""
        yield from self.images
        for folder in self.folders.values():
            yield from folder.all_images()


def list_folders(
    files: Files,
    paths: Iterable[str],
    own_domain: str | None = None,
    is_example: Callable[[Files, str], bool] = is_image,
) -> Listing:
    """Work out the layout of these paths, and label each image by its folders."""
    listing = Listing(files)
    root = _unwrap(_grow_tree(paths, listing, is_example), listing)
    if own_domain is not None:
        _add_domain(listing, _own_branch(root, own_domain), own_domain)
    elif _holds_domains(root):
        _add_domains(listing, root)
    else:
        _add_domain(listing, root, root.name)
    if not any(domain.entries for domain in listing.domains.values()):
        found = "images, but none in a class folder" if root.depths else "no images"
        raise InputError(f"{files.location} holds {found}. Use {LAYOUTS}, or a manifest.")
    return listing


def _grow_tree(
    paths: Iterable[str], listing: Listing, is_example: Callable[[Files, str], bool]
) -> Branch:
    """Return the tree of folders and images, and note in the listing what else there is."""
    location = listing.files.location
    root = Branch(location.name if location.is_dir() else location.stem)
    for path in paths:
        *folders, name = path.split("/")
        if is_leftover(path) or (name and not is_example(listing.files, path)):
            listing.ignored.append(path)
            continue
        trail = [root]
        for folder in folders:
            if folder not in trail[-1].folders:
                trail[-1].folders[folder] = Branch(folder)
            trail.append(trail[-1].folders[folder])
        if name:
            trail[-1].images.append(path)
            for depth, branch in enumerate(reversed(trail)):
                branch.depths[depth] += 1
    return root


def _add_domain(listing: Listing, branch: Branch, name: str) -> None:
    """Add a folder of classes, or of splits that hold classes, as one domain."""
    domain = listing.domain(tidy_name(name) or "data")
    if not _holds_splits(branch):
        _add_classes(listing, domain, branch, None)
        return
    _report_strays(listing, branch.images)
    for folder in branch.folders.values():
        if split := split_named(folder.name):
            _add_classes(listing, domain, folder, split)
        else:
            _report_strays(listing, folder.all_images(), "not in a train, val or test folder")


def _unwrap(branch: Branch, listing: Listing) -> Branch:
    """Step into lone folders, as zipping a folder makes, until classes or domains begin."""
    while branch.depth >= 2 and len(branch.filled) == 1 and not _holds_splits(branch):
        _report_strays(listing, branch.images)
        [branch] = branch.filled
    return branch


def _holds_splits(branch: Branch) -> bool:
    # A class may be called "train" too, but then it holds images and not folders.
    splits = [folder for folder in branch.filled if split_named(folder.name)]
    trains = any(split_named(folder.name) == "train" and folder.depth for folder in splits)
    return trains or 0 < len(splits) == len(branch.filled)


def _holds_domains(branch: Branch) -> bool:
    return branch.depth >= 2 and not _holds_splits(branch)


def _share_subfolders(branch: Branch) -> bool:
    names = Counter(class_key(name) for folder in branch.filled for name in folder.folders)
    return any(count > 1 for count in names.values())


def _own_branch(root: Branch, domain: str) -> Branch:
    if not _holds_domains(root):
        return root
    for folder in root.filled:
        if class_key(folder.name) == class_key(domain):
            return folder
    if _share_subfolders(root) or any(map(_holds_splits, root.filled)):
        raise InputError(
            f"'{root.name}' seems to hold several domains ({some_of(root.folders)}), and none is "
            f"'{domain}'. Point the site at one folder of <class>/<image>, or use a manifest."
        )
    return root


def _add_domains(listing: Listing, root: Branch) -> None:
    refuse_ambiguity(root.folders, f"Folder '{root.name}'")
    _report_strays(listing, root.images)
    for folder in root.folders.values():
        _add_domain(listing, folder, folder.name)
    if not _share_subfolders(root):
        listing.notes.append(
            f"{some_of(root.folders)} were read as domains, but share no class. If they are "
            "classes, put them in <domain>/train/, or use a manifest."
        )


def _add_classes(listing: Listing, domain: Domain, branch: Branch, split: Split | None) -> None:
    refuse_ambiguity(branch.folders, f"Folder '{branch.name}'")
    _report_strays(listing, branch.images)
    for folder in branch.folders.values():
        label = tidy_name(folder.name)
        domain.classes.add(label)
        domain.entries.extend(Entry(path, label, split) for path in folder.all_images())
    if nested := [folder.name for folder in branch.filled if folder.filled]:
        listing.notes.append(
            f"In '{branch.name}', images in subfolders of {some_of(nested)} count as those "
            "classes. If a subfolder is a patient or a video, give a manifest with a group column."
        )


def _report_strays(
    listing: Listing, paths: Iterable[str], why: str = "not in a class folder"
) -> None:
    listing.problems.extend(Problem(path, why) for path in paths)

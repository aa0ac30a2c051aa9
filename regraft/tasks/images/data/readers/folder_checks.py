"""Notices folders that were taken for classes, but are stores, splits, variants or masks."""

import collections
import re
from collections.abc import Collection, Iterator, Sequence

from regraft.data import splits
from regraft.errors import join_first
from regraft.spool import HashedSet, Spool
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME

# Names of folders that only hold images, and say nothing of them.
GENERIC = re.compile(
    r"(?=\D)((train|test|val|valid|validation)(ing)?[ _-]?)?(images?|imgs?|data|dataset|set)?[ _-]?\d*",
    re.IGNORECASE,
)
_STORE = re.compile(
    r"(jpe?g|png|raw|all)?[ _-]?(images|imgs|photos|pictures)|annotations?|labels|meta(data)?|thumbnails"
    r"|segmentation(s|class|object)|ground[ _-]?truth|jpe?g|png",
    re.IGNORECASE,
)
_PART = re.compile(r"(^|[\W_])(part|batch|shard|chunk|fold|folder|volume|disk|images?)[\W_]*$", re.IGNORECASE)
_MASK = r"masks?|seg|segs|segmentations?|trimaps?|gt|ground[ _-]?truth|annotations?|labels?"
# A folder of masks, or the end of a mask's name; and the folder that their images are in.
_MASK_PART = re.compile(rf"(?<=/)([^/]*[ _-])?({_MASK})/|[ _.-]({_MASK})([ _-]?\d)?$")
_IMAGE_PART = re.compile(r"(?<=/)([^/]*[ _-])?(images?|imgs?)/")


def are_no_classes(names: Collection[str]) -> bool:
    """Returns whether folders of these names only store files, like images/, or part_1/ and part_2/."""
    stems = {re.sub(r"\d+", "", name) for name in names}
    if len(names) > 1 and len(stems) == 1 and _PART.search(min(stems)):
        return True
    return all(not name or GENERIC.fullmatch(name) or _STORE.fullmatch(name) for name in names)


def why_no_classes(classes: Collection[str], display_name: str, lists: Sequence[str]) -> list[str]:
    """Returns why the top folders cannot be classes, given the lists that lie beside them."""
    named = {splits.in_file_name(name): name for name in sorted(classes) if GENERIC.fullmatch(name)}
    if splits.TRAIN in named and len(named.keys() - {""}) > 1:
        kind = "splits"
        remedy = f"Name {display_name}/{named[splits.TRAIN]} as the data."
    elif len(classes) > 1 and are_no_classes(classes):
        kind = "stores of files"
        remedy = "Name the folder whose subfolders are the classes, or a list."
    else:
        return []
    by_split = {splits.in_file_name(name): f"{display_name}/{name}" for name in reversed(lists)}
    if train := by_split.get(splits.TRAIN) or by_split.get(""):
        test = by_split.get(splits.TEST)
        remedy = f"Name {train} as the data" + (f", and {test} with --test-data." if test else ".")
    return [
        f"The folders of {display_name} look like {kind}, not classes: {join_first(sorted(classes))}.\n"
        f"{remedy}"
    ]


def odd_classes(paths: Sequence[Sequence[str]], display_name: str) -> list[str]:
    """Returns doubts about the classes, given each image's folders from its class's down."""
    below: dict[str, set[str]] = collections.defaultdict(set)
    for path in filter(None, paths):
        below[path[0]] |= set(path[1:2])
    if len(below) < 2:
        return []
    messages = []
    # "train" may be a vehicle.
    odd = [
        n for n in sorted(below) if _STORE.fullmatch(n) or splits.named(n) in (splits.VALIDATION, splits.TEST)
    ]
    if odd and len(odd) < len(below):
        messages.append(f"These folders look like no classes: {join_first(odd)}. Move them out of the data.")
    counts = collections.Counter(name for names in below.values() for name in names)
    shared = sorted(name for name, count in counts.items() if count > max(1, 0.6 * len(below)))
    classes = [n for n in shared if not (are_no_classes([n]) or re.fullmatch(_MASK, n.lower()))]
    classes = [name for name in classes if not splits.named(name)]
    if len(classes) > 1 and 2 * len(shared) > len(counts):
        messages.append(
            f"The classes are {join_first(sorted(below))}, but these all hold the same folders: "
            f"{join_first(classes)}. If those are the classes, name {display_name}/{min(below)} as the data."
        )
    return messages


def masks(names: Sequence[str]) -> list[str]:
    """Returns a doubt if files mirror others, as masks/1.png or 1_mask.png do images/1.jpg."""

    def stems(marked: bool) -> Iterator[tuple[str, str]]:
        """Yields the masks or the other files, each with the stem that the two would share."""
        for name in names:
            stem = IMAGE_NAME.sub("", f"/{name.lower()}")
            if bool(_MASK_PART.search(stem)) == marked:
                yield name, _IMAGE_PART.sub("", _MASK_PART.sub("", stem))

    if not (marked := Spool(stems(marked=True))):
        return []
    plain = HashedSet(stem for _, stem in stems(marked=False))
    if not (paired := Spool(pair for pair in marked if pair[1] in plain)):
        return []
    mask, shared = paired[0]
    image = next(name for name, stem in stems(marked=False) if stem == shared)
    return [
        f"{len(paired):,} files look like masks of others, as {mask} of {image}, and not like "
        "examples. Move the masks out of the data, or give a list of the images."
    ]

"""Labels that stand in the names of files, or of the folders in a list's paths."""

import collections
import re
import shlex
from collections.abc import Callable, Sequence

from regraft.data.reasons import NO_LABEL, Code, Reason
from regraft.errors import join_first
from regraft.tasks.images.settings import ImageSettings

NO_MATCH = Reason(f"{NO_LABEL}: its name does not match --label-pattern", Code.NO_LABEL)
# For cat.12.jpg, great_dane_12.jpg and "cat (12).jpg"; for cat_a3f9.jpg; and for 12_cat.jpg.
_USUAL = (r"^(\D+?)[-_. (]*\d+\)?\.\w+$", r"^([^-_. ]+)[-_. ].*\.", r"[-_ ]([^-_ ]+)\.\w+$")


def labeller(pattern: str) -> Callable[[str], str]:
    """Returns what finds the label in a path. A pattern with a slash sees the folders too."""
    compiled = re.compile(pattern)

    def label(path: str) -> str:
        path = "/" + path.replace("\\", "/")
        match = compiled.search(path if "/" in pattern else path.rpartition("/")[2])
        return (match[compiled.groupindex.get("label", 1)] or "") if match else ""

    return label


def chosen(options: ImageSettings, paths: Sequence[str]) -> str | None:
    """Returns --label-pattern, or else the model's own if that finds its labels in most of the paths."""
    pattern = options.as_trained(["label_pattern"]).label_pattern
    if options.label_pattern or not (pattern and options.trained):
        return pattern
    sample = paths[:: max(1, len(paths) // 10_000)]
    known = set(options.trained.labels)
    return (
        pattern if 2 * sum(label in known for label in map(labeller(pattern), sample)) > len(sample) else None
    )


def suggestion(paths: Sequence[str]) -> str:
    """Returns a line that offers a pattern, if a usual one sorts many of the files into a few classes."""
    sample = paths[:: max(1, len(paths) // 10_000)]
    for pattern in _USUAL:
        counts = collections.Counter(filter(None, map(labeller(pattern), sample)))
        if len(counts) > 1 and counts.total() >= max(len(sample) / 3, 3 * len(counts)):
            return (
                f"\nThe labels may be in the file names: --label-pattern {shlex.quote(pattern)} "
                f"finds {join_first(sorted(counts))}."
            )
    return ""


def folder_of(path: str) -> str:
    """Returns the name of the folder that a path ends in."""
    parts = path.replace("\\", "/").split("/")
    return parts[-2] if len(parts) > 1 and parts[-2] not in (".", "..") else ""

"""Takes splits and groups from the paths of files, where no column gives them."""

import collections
import os
import re
from dataclasses import replace

from regraft import storage
from regraft.data import label_sets, splits
from regraft.data.doubts import Doubt, of_kind
from regraft.data.listing import ListedFile
from regraft.data.sources.paths import DataPath, SourceListing
from regraft.data.split_columns import NONE
from regraft.errors import RegraftError
from regraft.settings import TableOptions
from regraft.settings.data import DoubtKind
from regraft.spool import Spool

_ID = re.compile(r"(?<![a-z])(patient|subject|participant|person|video|lesion)[ _-]?(?:id|no)?[ _-]?(\d+)")


def refuse_flags(data: DataPath) -> list[Doubt]:
    """Raises if a folder of files is to be trained on by a column. Returns a doubt if it is held out."""
    options = data.options.only(TableOptions)
    flags = {"group": options.group_column} | ({} if data.split else {"split": options.split_column})
    named = [role for role, column in flags.items() if column not in (None, NONE)]
    if not named or data.ignores_labels:
        return []
    finding = f"{data.display_name} is a folder of files, which has no columns for --{named[0]}-column."
    if data.split:
        remedy = "Its examples may be of the training data's groups, so give a table that lists them."
        return of_kind(DoubtKind.SHARED_GROUPS, f"{finding} {remedy}")
    raise RegraftError(f"{finding}\nGive a table that has that column, or leave the flag out.")


def with_splits(listed: SourceListing, data: DataPath) -> SourceListing:
    """Gives each file the split that one of its folders is named for, as in cat/test/1.jpg."""
    # A file like train.csv may have been split anew since its images were sorted.
    is_one_split = data.split or (data.is_file and splits.in_file_name(storage.file_name(data.path)))
    is_settled = any(file.split for file in listed.files)
    if is_one_split or is_settled or data.options.only(TableOptions).split_column or not listed.files:
        return listed
    ends = [extreme(file.name for file in listed.files) for extreme in (min, max)]
    # os.path.commonpath would break a bucket's //.
    shared = len(os.path.commonprefix(ends).rpartition("/")[0])  # noqa: RUF071

    def split_of(file: ListedFile) -> str:
        return splits.in_folders(file.name[shared:], label_sets.members(file.label)) if file.label else ""

    found = set(map(split_of, listed.files))
    if not (found & {splits.VALIDATION, splits.TEST} and found & {"", splits.TRAIN}):
        return listed
    source = listed.source.model_copy(update={"about": f"{listed.source.about}; split from its folder"})
    files = Spool(replace(file, split=split_of(file)) for file in listed.files)
    return listed._replace(source=source, files=files)


def with_groups(listed: SourceListing, data: DataPath) -> SourceListing:
    """Groups the files whose paths name one patient or the like, as patient12/1.jpg does."""
    if data.options.only(TableOptions).group_column or any(file.group for file in listed.files):
        return listed
    sizes = collections.Counter(map(_group_of, listed.files))
    del sizes[""]
    # Numbers that do not repeat only count the files, unless the training data has shown otherwise.
    do_repeat = len(sizes) > 1 and 2 * sum(size for size in sizes.values() if size > 1) >= sizes.total()
    follows = data.training and any(
        file.group and file.group == _group_of(file) for file in data.training.files
    )
    if not (sizes and (do_repeat or follows)):
        return listed
    warning = (
        f'Files whose paths share an id, like "{min(sizes)}", are kept in one split. If they are not alike, '
        "give --group-column none."
    )
    source = listed.source.model_copy(update={"warnings": [*listed.source.warnings, warning]})
    files = Spool(replace(file, group=_group_of(file)) for file in listed.files)
    return listed._replace(source=source, files=files)


def _group_of(file: ListedFile) -> str:
    """Returns the first id in a file's path, unless that is a part of its label."""
    label = file.label.lower()
    ids = _ID.findall(file.name.lower()) if label else []
    return next((f"{word} {number}" for word, number in ids if word not in label), "")

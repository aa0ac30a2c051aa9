"""Accounts for the members of an archive that unpacking alone would hide: those that share a name."""

import os
from dataclasses import replace

from regraft.data.sources.paths import SourceListing
from regraft.errors import join_first
from regraft.storage import archives
from regraft.tasks.images.data.readers.image_files import LIST_SUFFIXES, is_side_file


def with_namesakes(listed: SourceListing, archive: str, unpacked: str, are_rows: bool) -> SourceListing:
    """Adds a warning if members share a name.

    Args:
        listed: What a reader found.
        archive: The archive's path.
        unpacked: The folder that it was unpacked to.
        are_rows: Whether each file is a row, as in folders of classes. If so, each namesake becomes one too.
    """
    members = archives.replaced_members(unpacked)
    members = [m for m in members if m[0].lower().endswith(LIST_SUFFIXES) or not is_side_file(m[0])]
    if not members:
        return listed
    source = listed.source
    files = list(listed.files)
    by_path = {file.location(source.folder): file for file in files} if are_rows else {}
    for name, number, path in members:
        if file := by_path.get(f"{unpacked}/{name}"):
            size = os.lstat(path).st_size
            relative = os.path.relpath(path, source.folder)
            files.append(replace(file, name=f"{file.name} ({number})", size=size, path=relative))
    added = len(files) - len(listed.files)
    fate = "Each image is a row, numbered like 1.jpg (1)." if added else "Only the last of each was read."
    names = join_first(sorted({name for name, _, _ in members}), 3)
    warning = f"Several members of {os.path.basename(archive)} have the same name: {names}. {fate}"
    update = {"warnings": [*source.warnings, warning], "rows": source.rows and source.rows + added}
    return listed._replace(source=source.model_copy(update=update), files=files)

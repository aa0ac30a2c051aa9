"""Takes the labels that a user wrote into a run's to_label.csv, so that the same command uses them."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from regraft import progress, storage
from regraft.data import class_list, corrections
from regraft.data.listing import Correction
from regraft.errors import RegraftError, join_first, plural
from regraft.escaping import csv_bytes
from regraft.evaluation.run_outputs import TO_LABEL
from regraft.storage import frames, outputs
from regraft.tasks.settings import Settings

# In the output folder. Its files are the user's, and are never replaced.
FOLDER = "labelled"


def added_to(settings: Settings) -> Settings:
    """Moves an edited to_label.csv to `FOLDER`. Returns settings whose corrections have every label there."""
    out = settings.out
    if not settings.classes:
        return settings
    if outputs.is_edited(out, TO_LABEL):
        _keep(f"{out}/{TO_LABEL}", f"{out}/{FOLDER}", settings)
    names = storage.names_in(f"{out}/{FOLDER}") if storage.is_folder(f"{out}/{FOLDER}") else []
    rounds = sorted(
        (name for name in names if re.fullmatch(r"\d+\.csv", name)), key=lambda name: int(name[:-4])
    )
    given = [one for name in rounds for one in _read(f"{out}/{FOLDER}/{name}", settings)]
    if not given:
        return settings
    given += corrections.read(settings.corrections) if settings.corrections else []
    # A later label replaces an earlier one.
    latest = {one.sha256 or one.file: (one.file, one.label, one.sha256) for one in given}
    progress.note(f"Using {plural(len(latest), 'label')} from {out}/{FOLDER}")
    table = csv_bytes(list(Correction.model_fields), latest.values())
    path = frames.as_file("corrections.csv", lambda path: Path(path).write_bytes(table))
    return settings.model_copy(update={"corrections": path})


def _keep(path: str, folder: str, settings: Settings) -> None:
    _read(path, settings)  # so that a mistake is mended where the user made it
    data = storage.read_bytes(path)
    next(number for number in itertools.count(1) if storage.create(f"{folder}/{number}.csv", data))
    storage.remove(path)


def _read(path: str, settings: Settings) -> list[Correction]:
    given = corrections.read(path, skip_unlabelled=True)
    known: Collection[str] = [*class_list.read(str(settings.classes)), settings.none_label or ""]
    unknown = join_first(dict.fromkeys(f'"{one.label}"' for one in given if one.label not in known))
    if unknown and not settings.label_map:
        raise RegraftError(
            f"{path} has labels that --classes lacks: {unknown}.\n"
            "Spell them as it does, or add them to it. Leave the label empty for an example of no class."
        )
    return given

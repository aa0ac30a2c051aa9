"""The preprocess step."""

import tempfile

from regraft import storage
from regraft.checkpoints import strip
from regraft.data.listing import Listing
from regraft.records.manifest import Manifest
from regraft.settings import (
    CheckpointOptions,
    PreprocessCommandOptions,
    Settings,
    SourceOptions,
)
from regraft.tasks import list_data, name_of_task, task_named


def find_listing(data: str, task: str) -> Listing:
    """Reads a listing that check_inputs stored, or lists plain data now."""
    path = storage.resolve(data)
    return (
        Listing.read(path)
        if Listing.is_in(path)
        else task_named(task or name_of_task(data)).list_data(data, "", "", SourceOptions())
    )


def preprocess_data(data: str, out: str, options: PreprocessCommandOptions) -> Manifest:
    """regraft preprocess. Questions need the vocabulary of a model, which is stripped for the purpose."""
    name = name_of_task(data)
    task = task_named(name)
    listing = list_data(name, data, options)
    with tempfile.TemporaryDirectory() as backbone:
        if task.PREPROCESS_NEEDS_BACKBONE:
            strip.strip_head(
                options.model or Settings().parameters(name)["model"],
                backbone,
                options.only(CheckpointOptions),
            )
        return task.preprocess(listing, storage.resolve(out), options, for_training=False, backbone=backbone)

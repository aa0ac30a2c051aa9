"""The preprocess step, and regraft preprocess."""

import os
import tempfile
from typing import Any

from regraft import clock, storage
from regraft.checkpoints import strip
from regraft.data import dask_cluster
from regraft.data.listing import Listing
from regraft.records.manifest import Manifest
from regraft.settings import CheckpointOptions
from regraft.steps import _metadata
from regraft.steps._artifacts import (
    BUCKET_WORK_VARIABLE,
    Artifact,
    data_in,
    folder_for_shards,
    location,
    refuse_without_data,
)
from regraft.steps._context import read_settings, step
from regraft.storage import outputs
from regraft.tasks import detect_task, list_data, task_named
from regraft.tasks.settings import TaskSettings


@step
def run(
    data: str,
    records: Artifact,
    backbone: Artifact,
    for_training: bool,
    task: str,
    work: str = "",
    cross_validate: bool = False,
    dataset: Artifact = None,
    **settings: Any,
) -> None:
    options = read_settings(TaskSettings, **settings)
    listing = find_listing(refuse_without_data(data_in(dataset, data)), task)
    chosen = task_named(listing.task)
    timed = clock.of_step(work, None)
    if bucket := os.environ.get(BUCKET_WORK_VARIABLE):
        has_room = outputs.has_room_for(work, 2 * listing.size())
        work = work if has_room and not dask_cluster.is_named_in(options.beam) else bucket
    with timed, folder_for_shards(records, work, Manifest.FILE) as out:
        manifest = chosen.preprocess(
            listing, out, options, for_training, backbone=location(backbone), cross_validate=cross_validate
        )
    records.metadata.update(_metadata.of_records(manifest))


def find_listing(data: str, task: str) -> Listing:
    """Reads a listing that check_inputs stored, or lists plain data now."""
    path = storage.resolve(data)
    if Listing.is_in(path):
        return Listing.read(path)
    return task_named(task or detect_task(data)).list_data(data, "", "", TaskSettings())


def preprocess_data(data: str, out: str, options: TaskSettings) -> Manifest:
    """Writes records. Where the task needs a backbone for that, the model is stripped first."""
    name = options.task or detect_task(data, options)
    task = task_named(name)
    listing = list_data(name, data, options)
    with tempfile.TemporaryDirectory() as backbone:
        if task.needs_backbone:
            model = options.model or task.defaults["fine-tune"]["model"]
            strip.strip_head(
                model, backbone, options.only(CheckpointOptions), check_config=task.backbone.check_config
            )
        return task.preprocess(listing, storage.resolve(out), options, for_training=False, backbone=backbone)

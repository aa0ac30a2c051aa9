"""regraft extract: writes any checkpoint's features of images or texts, as TFRecords and for NumPy."""

import tempfile
import zipfile
from collections.abc import Iterable, Iterator

import numpy as np

from regraft import storage
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.classification.features import Features, read_rows
from regraft.data.beam import is_shared
from regraft.data.manifest_writer import LISTS
from regraft.data.sources import lister
from regraft.errors import Problems, RegraftError
from regraft.objectives import objective_for
from regraft.parallel import batched
from regraft.records.count import verify
from regraft.records.manifest import Manifest
from regraft.settings import CheckpointOptions
from regraft.settings.data import DoubtKind
from regraft.spool import Spool
from regraft.storage import outputs
from regraft.tasks import detect_task, naming_other_task, refuse_other_task, task_named
from regraft.tasks.loading import Task
from regraft.tasks.settings import ExtractOptions

ARRAYS = "features.npz"


def export_features(data: str, out: str, options: ExtractOptions) -> Features:
    """Writes the features of `data`, which needs no labels. Regraft's own records are used as they are."""
    records = storage.resolve(data)
    out = storage.resolve(out)
    outputs.refuse_outputs_inside([records], out)
    is_records = Manifest.is_in(records)
    outputs.refuse_to_overwrite(out, [Features.FILE])
    task = task_named(
        Manifest.read(records).task if is_records else options.task or detect_task(data, options)
    )
    refuse_other_task(options.task, task.name, data)
    if not task.frozen_features:
        raise RegraftError(f"{data} was taken for {task.title}, which has no features. Give --task.")
    model = options.model or task.defaults["features"]["model"]
    settings = options.only(task.settings)
    with tempfile.TemporaryDirectory() as backbone:
        problems = Problems()
        listing = None
        with problems.collect(), naming_other_task(task.name, data):
            if not is_records:
                listing = lister.list_data(task.name, task.sources.list_path, data, "", "", settings, True)
        with problems.collect():
            strip_head(
                model, backbone, options.only(CheckpointOptions), check_config=task.backbone.check_config
            )
            task.backbone.check(backbone, model, settings)
        problems.raise_any()
        has_room = not listing or outputs.has_room_for(out, 2 * listing.size())
        shared = is_shared(options.beam, out) or (storage.is_bucket(out) and not has_room)
        with outputs.staged(out, Features.FILE, shared=shared) as staging:
            if listing:
                records = f"{staging}/scratch/records"
                # Nothing is learnt or scored, so no doubt about the data is a reason to stop.
                task.preprocess(
                    listing, records, options.allowing(*DoubtKind), rejects_dir=out, backbone=backbone
                )
            return _export(task, records, backbone, staging, options)


def _export(task: Task, records: str, backbone: str, staging: str, options: ExtractOptions) -> Features:
    verify(records)
    folder = f"{staging}/scratch/features"
    asked = Extraction(records, backbone, folder, flags=options.beam)
    task.features.extract_features(asked, options.only(task.settings))
    features = Features.read(folder)
    _write_arrays(folder, features, f"{staging}/{ARRAYS}")
    for name in (Features.FILE, *(shard.file for shard in features.shards())):
        storage.move_in(f"{folder}/{name}", f"{staging}/{name}")
    for name in LISTS:
        if storage.is_file(f"{records}/{name}"):
            storage.copy(f"{records}/{name}", f"{staging}/{name}")
    storage.remove_folder(f"{staging}/scratch")
    return features


def _write_arrays(folder: str, features: Features, path: str) -> None:
    """Writes what numpy.savez would, a row at a time."""
    sizes = {name: split.records for name, split in features.splits.items() if split.records}
    total = sum(sizes.values())
    ids = Spool[str]()
    labels = Spool[np.ndarray]()
    objective = objective_for(features)

    def vectors() -> Iterator[np.ndarray]:
        for row in (row for split in sizes for row in read_rows(folder, features, split)):
            ids.append(row.name)
            labels.append(objective.targets([row.labels], len(features.labels))[0])
            yield row.vector

    with storage.open_write(path) as file, zipfile.ZipFile(file, "w") as archive:

        def add(name: str, rows: Iterable[object], dtype: str) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                for index, batch in enumerate(batched(rows, 1024)):
                    array = np.array(batch, dtype)
                    header = {"descr": dtype, "fortran_order": False, "shape": (total, *array.shape[1:])}
                    if not index:
                        np.lib.format.write_array_header_1_0(member, header)
                    member.write(array.tobytes())

        add("features", vectors(), "<f4")
        add("labels", labels, "<i8")
        add("ids", ids, f"<U{max(map(len, ids))}")
        add(
            "splits", (name for name, size in sizes.items() for _ in range(size)), f"<U{max(map(len, sizes))}"
        )
        for name, value in {
            "format_version": features.format_version,
            "label_names": features.labels,
        }.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.array(value))

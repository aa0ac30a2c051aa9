"""Regraft's side of the cases that are not a whole command, and their inputs. Each runs in its own process.

Usage: python benchmarks/parts.py FUNCTION ARGUMENT...; what it returns is printed as JSON.
"""

import csv
import itertools
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from regraft.classification.extraction import Extraction
from regraft.steps._context import reduce_gc_overhead
from regraft.tasks.images.settings import ImageSettings

QUESTION_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODEL = "facebook/dinov2-small"
SHARDS = 16


def download() -> None:
    """Downloads the models, so that neither side's time includes that."""
    from huggingface_hub import hf_hub_download

    from regraft.checkpoints.locate import locate

    for name in (IMAGE_MODEL, QUESTION_MODEL, "timm/resnet18.a1_in1k"):
        locate(name)
    for file in ("config.json", "model.safetensors"):  # as keras-hub does, for the Keras baseline
        hf_hub_download("timm/resnet50.a1_in1k", file)


def splits(data: str, seed: str, path: str, multi_label: str = "") -> None:
    """Writes the splits as a CSV file, so that a baseline trains and is scored on the same images."""
    from regraft.data.label_sets import shown
    from regraft.tasks import list_data, task_named
    from regraft.tasks.settings import TaskSettings

    with tempfile.TemporaryDirectory() as scratch, open(path, "w", newline="") as file:
        options = TaskSettings(split_seed=int(seed), multi_label=bool(multi_label))
        account = task_named("images").account_for(list_data("images", data, options), scratch, options)
        rows = (
            (row.path, shown(row.label), name) for name, members in account.splits.items() for row in members
        )
        csv.writer(file).writerows([("path", "label", "split"), *rows])


def repeat(folder: str, size: str, *shards: str) -> None:
    """Writes the shards' records over and over, up to a size in bytes."""
    from regraft.records.tfrecord import read_records, write_records

    records = [record for shard in shards for record in read_records(shard)]
    each = int(size) * len(records) // sum(map(len, records)) // SHARDS
    suffix = "tfrecord.gz" if shards[0].endswith(".gz") else "tfrecord"
    for number in range(SHARDS):
        write_records(f"{folder}/{number}.{suffix}", itertools.islice(itertools.cycle(records), each))


def tiny(folder: str, records: str) -> None:
    from regraft.records.tfrecord import write_records

    for number in range(SHARDS):
        write_records(f"{folder}/{number}.tfrecord", (os.urandom(100) for _ in range(int(records) // SHARDS)))


def count(*files: str) -> Any:
    from regraft.records import count as counting

    began = time.monotonic()
    records = sum(file.records for file in counting.count(files))
    return {"seconds": time.monotonic() - began, "records": records}


def extract(*photos: str) -> Any:
    import numpy as np

    from regraft.backbones.vision import identify
    from regraft.checkpoints.strip import strip_head
    from regraft.storage.feature_cache import FeatureCache
    from regraft.tasks.images.network.classifier import Network
    from regraft.tasks.images.network.embedder import ImageEmbedder

    with tempfile.TemporaryDirectory() as backbone:
        strip_head(IMAGE_MODEL, backbone)
        # As a default run on the whole data set has it.
        plain = identify.of_backbone(backbone)
        joined = plain.model_copy(update={"joined_blocks": plain.joinable_blocks})
        network = Network.pretrained(joined, backbone, classes=1)
    embedder = ImageEmbedder(network, 3670, FeatureCache())
    list(embedder.compute([Path(photos[0]).read_bytes()]))
    began = time.monotonic()
    vectors = list(embedder.compute(Path(photo).read_bytes() for photo in photos))
    last_block = np.split(vectors[-1], len(joined.joined_blocks) + 1)[-1]
    return {"seconds": time.monotonic() - began, "last": last_block.tolist()}


def _one_epoch(folder: str, suffix: str) -> tuple[float, int]:
    """Times an epoch of MiniLM on the folder's `train` file, after a step that traces the network."""
    from regraft.checkpoints.strip import strip_head
    from regraft.steps.preprocess import preprocess_data
    from regraft.tasks import task_named
    from regraft.tasks.settings import TaskSettings
    from regraft.training.devices import visible_devices
    from regraft.training.protocol import Start
    from regraft.training.step import Stepper

    options = TaskSettings(
        model=QUESTION_MODEL, split="100/0/0", validation_data=f"{folder}/validation{suffix}"
    )
    task = task_named(preprocess_data(f"{folder}/train{suffix}", f"{folder}/windows", options).task)
    strip_head(QUESTION_MODEL, f"{folder}/bert")
    training = Start(f"{folder}/bert"), TaskSettings(epochs=1), visible_devices()
    step = Stepper(job := task.job(f"{folder}/windows", *training, ""), visible_devices(), 100)
    step(next(job.batches(1, 0)))
    began = time.monotonic()
    for batch in job.batches(0, 0):
        step(batch)
    return time.monotonic() - began, job.examples


def questions(folder: str) -> Any:
    return dict(zip(("seconds", "windows"), _one_epoch(folder, ".jsonl"), strict=True))


def texts(folder: str) -> Any:
    return dict(zip(("seconds", "texts"), _one_epoch(folder, ".csv"), strict=True))


def one_process(data: str, out: str) -> Any:
    """Runs the functions under the fine-tuning pipeline's steps, at 42 px and for one epoch."""
    from regraft.checkpoints.strip import strip_head
    from regraft.classification.audit import run as audit
    from regraft.evaluation import run_outputs
    from regraft.records.count import verify
    from regraft.settings import ClassifierOptions
    from regraft.steps import check_inputs, evaluate, report
    from regraft.steps.fine_tune import fine_tune
    from regraft.steps.preprocess import find_listing
    from regraft.storage.feature_cache import FeatureCache
    from regraft.tasks import task_named
    from regraft.tasks.images.features import extract_features, fit_classifier
    from regraft.tasks.images.settings import ImageSettings
    from regraft.tasks.settings import Settings
    from regraft.training.protocol import Start

    names = ("records", "backbone", "features", "findings", "head", "model", "scores", "report.html")
    records, backbone, features, findings, head, model, scores, page = (f"{out}/{name}" for name in names)
    settings, work = Settings.model_validate({"image_size": 42, "epochs": 1}), f"{out}/work"
    cache = FeatureCache(work, settings.feature_cache_gb)
    checked = check_inputs.check_inputs("images", data, IMAGE_MODEL, work, settings)
    task_named("images").preprocess(find_listing(checked.listing, ""), records, settings, for_training=True)
    verify(records)
    strip_head(checked.checkpoint, backbone)
    extract_features(
        Extraction(records, backbone, features, cache=cache, for_fine_tuning=True, join_blocks=True),
        ImageSettings(image_size=checked.image_size),
    )
    audit.audit(features, findings)
    fit_classifier(features, backbone, head, ClassifierOptions(classifier="auto"), saved_model=False)
    fine_tune(records, Start(head), model, settings, work)
    accuracy = evaluate.evaluate(model, records, scores, cache=cache).metrics["accuracy"]
    report.write_report(model, records, scores, page, findings)
    run_outputs.publish(model, records, scores, page, findings, f"{out}/results")
    return {"accuracy": accuracy}


def feeding(records: str) -> Any:
    """Measures the images a second that one core reads, decodes and augments for a 224 px network."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    from regraft.tasks.images.train import ImageJob
    from regraft.training.devices import visible_devices
    from regraft.training.protocol import Start

    rates = {}
    for kind in ("crop-flip", "strong"):
        options = ImageSettings(image_size=224, batch_size=64, augmentation=kind)
        job = ImageJob(records, Start(architecture="resnet18"), options, visible_devices(), "")
        began = time.monotonic()
        images = sum(len(batch["labels"]) for batch in job.batches(0, 0))
        rates[kind] = images / (time.monotonic() - began)
    return rates


if __name__ == "__main__":
    reduce_gc_overhead()
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

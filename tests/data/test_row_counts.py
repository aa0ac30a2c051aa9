"""A row is lost or doubled on purpose, at each stage of each task and source, and the step must fail."""

import dataclasses
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
from support.image_sources import SAMPLES as READER_SAMPLES
from support.pictures import speckled
from support.task_samples import SAMPLES as TASK_SAMPLES
from support.tiny_bert import colour_rows, write_rows
from support.toy_weeks import TOY
from typer.testing import CliRunner

from regraft import RegraftError
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.cli import app
from regraft.data import accounting, manifest_writer
from regraft.data.listing import Listing
from regraft.data.separation import Separation
from regraft.model_card import ModelCard, Provenance
from regraft.records.manifest import Manifest
from regraft.records.streaming import ShardReader, shuffled
from regraft.records.tfrecord import read_records, write_records
from regraft.tasks import TASKS, list_data, task_named
from regraft.tasks.images.data import readers, sources
from regraft.tasks.settings import TaskSettings

OPTIONS = TaskSettings(split="none")
FAULTS = {
    "lost": (lambda rows: rows[1:], r"4 rows counted, but 3 after reading \(1 lost\)"),
    "doubled": (lambda rows: [rows[0], *rows], r"4 rows counted, but 5 after reading \(1 too many\)"),
    "swapped": (lambda rows: [rows[1], *rows[1:]], "was read in place of another row"),
}
# The other pairs of a form and a fault take the same paths, and are in the sweep.
ALSO_FAST = {("zip", "lost"), ("list", "swapped"), ("tfrecords", "swapped"), ("tfrecords", "doubled")}


def examples(first=0):
    labels = ("cat", "dog") * 2
    return [(f"{label}/{n}.png", label, speckled(n)) for n, label in enumerate(labels, first)]


def write_json_list(folder, rows):
    write_rows(
        READER_SAMPLES["folder"](folder, rows) / "l.jsonl", [{"image": r[0], "label": r[1]} for r in rows]
    )
    return folder / "l.jsonl"


def write_workbook(folder, rows):
    book = openpyxl.Workbook()
    for name, label, _ in rows:
        book.active.append([name, label])
    book.save(READER_SAMPLES["folder"](folder, rows) / "l.xlsx")
    return folder / "l.xlsx"


def write_archive(folder, rows):
    return shutil.make_archive(folder, "zip", READER_SAMPLES["folder"](folder, rows))


FORMS = READER_SAMPLES | {"jsonl": write_json_list, "xlsx": write_workbook, "zip": write_archive}


@pytest.fixture
def register(monkeypatch):
    """Registers readers that pass the result of `read`, or of `list_files`, through a function."""

    def run(reading=list, listing=list):
        for name, real in list(readers.READERS.items()):

            def list_files(data, real=real):
                listed = real.list_files(data)
                return listed._replace(files=listing(listed.files))

            def read(*arguments, real=real, **options):
                return iter(reading(list(real.read(*arguments, **options))))

            reader = SimpleNamespace(
                SHARDED=real.SHARDED, matches=real.matches, list_files=list_files, read=read
            )
            monkeypatch.setitem(readers.READERS, name, reader)

    return run


def failure(*arguments):
    error = CliRunner().invoke(app, list(map(str, arguments))).exception
    assert isinstance(error, RegraftError)
    return str(error)


def fast(form, fault):
    is_fast = (form in READER_SAMPLES and fault == "lost") or (form, fault) in ALSO_FAST
    return pytest.param(form, fault, marks=() if is_fast else pytest.mark.sweep)


@pytest.mark.parametrize(("form", "fault"), [fast(form, fault) for form in FORMS for fault in FAULTS])
def test_a_reader_that_miscarries_a_row_leaves_no_manifest(form, fault, register, ingest, tmp_path):
    data, (change, message) = FORMS[form](tmp_path / "in", examples()), FAULTS[fault]
    register(reading=change)
    with pytest.raises(RegraftError, match=message):
        ingest(data, tmp_path / "out", split="none")
    assert not Manifest.is_in(str(tmp_path / "out"))


@pytest.mark.parametrize("form", FORMS)
def test_a_reader_that_leaves_a_file_out_of_its_listing_is_caught(form, register, tmp_path):
    data = FORMS[form](tmp_path / "in", examples())
    register(listing=lambda files: files[1:])
    with pytest.raises(RegraftError, match=r"after listing \(1 lost\)"):
        sources.list_images(str(data))


@pytest.mark.parametrize("form", READER_SAMPLES)
def test_a_stored_listing_that_loses_a_held_out_file_is_caught(form, tmp_path):
    paths = [str(FORMS[form](tmp_path / str(n), examples(n))) for n in (0, 10, 20)]
    stored = Path(sources.list_images(*paths).save(str(tmp_path / "work")), Listing.FILE)
    content = json.loads(stored.read_text())
    del content["files"][-1]
    stored.write_text(json.dumps(content))
    with pytest.raises(RegraftError, match=rf"{paths[2]}: .* \(1 lost\)"):
        task_named("images").account_for(Listing.read(str(stored.parent)), str(tmp_path), OPTIONS)


def test_every_command_that_reads_images_notices(register, one_layer_backbone, tmp_path):
    data = FORMS["list"](tmp_path / "in", examples())
    three = FORMS["tfrecords"](tmp_path / "three", examples()[1:])
    origin = Provenance(data_fingerprint="", checkpoint="", checkpoint_fingerprint="", seed=0, settings={})
    card = ModelCard(
        task="images", labels=[], network={}, made_from=origin, history=[], best_epoch=0, measure=""
    )
    card.write(str(tmp_path / "model"))  # the data is read before any weights
    register(reading=FAULTS["lost"][0])
    for command in (
        ("check", data),
        ("evaluate", tmp_path / "model", data, "--out", tmp_path / "2"),
        ("extract", data, "--model", one_layer_backbone, "--input-scaling", "none", "--out", tmp_path / "1"),
        # The lost row must not pass for the rejected one that would explain three records.
        ("count", three, "--expect", data),
    ):
        assert "4 rows counted, but 3 after reading" in failure(*command)


def test_features_are_held_to_the_manifest_of_their_records(records, one_layer_backbone, tmp_path):
    from support.task_parts import extract_features

    copy = shutil.copytree(records, tmp_path / "records")
    shard = str(min(copy.glob("test-*")))
    write_records(shard, list(read_records(shard))[1:])
    with pytest.raises(RegraftError, match="but the manifest says"):
        extract_features(Extraction(str(copy), one_layer_backbone, str(tmp_path / "out"), splits=["test"]))
    assert not (tmp_path / "out/features.json").exists()


@pytest.fixture(scope="module", params=[*TASKS, "signs"])
def prepared(request, tmp_path_factory):
    """A task's sample, listed and preprocessed without a fault."""
    root, name = tmp_path_factory.mktemp(request.param), request.param
    data, model, *_ = TASK_SAMPLES[name](root)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(TOY)
        patch.setitem(TASKS, "signs", "signs")
        task, listing, records = task_named(name), list_data(name, str(data), OPTIONS), root / "records"
        backbone = str(root / "backbone")
        if task.needs_backbone:
            strip_head(str(model), backbone)
        manifest = task.preprocess(listing, str(records), OPTIONS, False, backbone=backbone)
        account = task.account_for(listing, str(root / "scratch"), OPTIONS)
        yield SimpleNamespace(**locals())


@pytest.mark.parametrize(
    ("counted", "fate"), [(61, "1 lost"), pytest.param(59, "1 too many", marks=pytest.mark.sweep)]
)
def test_every_task_is_held_to_the_count_in_its_listing(prepared, counted, fate, tmp_path):
    assert prepared.listing.rows() == prepared.manifest.rows == 60
    listing = prepared.listing.with_rows([counted])
    with pytest.raises(RegraftError, match=f"{counted} rows counted, but 60 after reading .{fate}"):
        prepared.task.preprocess(listing, str(tmp_path), OPTIONS, False, backbone=prepared.backbone)
    assert not Manifest.is_in(str(tmp_path))


def test_a_task_that_counts_nothing_gets_no_account(prepared):
    with pytest.raises(RegraftError, match="did not count the rows"):
        accounting.account_of([], (), Separation(), prepared.listing.with_rows([None]), OPTIONS)


def test_an_account_cannot_lose_a_row(prepared):
    with pytest.raises(RegraftError, match="60 rows counted, but 59 after deduplicating and splitting"):
        dataclasses.replace(prepared.account, splits={"all": prepared.account.splits["all"][1:]})


def changed_copy(prepared, folder, change):
    (shard,) = prepared.manifest.shards()
    write_records(str(folder / shard.file), change(list(read_records(str(prepared.records / shard.file)))))
    return str(folder)


@pytest.mark.parametrize(("fault", "fate"), [("lost", "1 lost"), ("doubled", "1 too many")])
def test_a_shard_that_miscarries_a_record_gets_no_manifest(prepared, fault, fate, tmp_path):
    folder = changed_copy(prepared, tmp_path, FAULTS[fault][0])
    with pytest.raises(RegraftError, match=f"all-00000-of-00001.tfrecord: .* after writing .{fate}"):
        manifest_writer.finish(prepared.account, prepared.manifest, folder)
    assert not Manifest.is_in(folder)


def test_a_shard_that_was_never_written_gets_no_manifest(prepared, tmp_path):
    with pytest.raises(RegraftError, match="but 0 after writing"):
        manifest_writer.finish(prepared.account, prepared.manifest, str(tmp_path))


def test_training_notices_a_shard_that_has_lost_a_record(prepared, tmp_path):
    folder = changed_copy(prepared, tmp_path, FAULTS["lost"][0])
    with pytest.raises(RegraftError, match="but the manifest says"):
        list(shuffled(ShardReader(folder), prepared.manifest.split("all").spans(), np.random.default_rng(0)))


def write_nested(path, rows):
    paragraphs = [{"context": row["context"], "qas": [row]} for row in rows]
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    return path


@pytest.mark.parametrize("write", [write_rows, write_nested])
@pytest.mark.parametrize("short", range(3))
def test_a_file_that_loses_a_question_after_it_was_listed_is_named(write, short, tmp_path):
    paths, rows = [tmp_path / f"{n}.json" for n in range(3)], colour_rows(4)
    listing = task_named("qa").list_data(*(str(write(path, rows)) for path in paths), TaskSettings())
    write(paths[short], rows[1:])
    with pytest.raises(RegraftError, match=f"{short}.json: 4 rows counted, but 3 after reading"):
        task_named("qa").account_for(listing, str(tmp_path / "scratch"), OPTIONS)

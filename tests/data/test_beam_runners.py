"""Beam's workers as fresh processes, which must unpickle each transform and share files by name."""

import shutil
from pathlib import Path

import pytest
from support.shards import files
from support.task_parts import QUESTIONS, extract_features
from support.tiny_bert import colour_rows, write_rows, write_transformers

from regraft import RegraftError
from regraft.classification.extraction import Extraction
from regraft.tasks.settings import TaskSettings

# Each worker imports Beam, so only one test pays for two.
SUBPROCESS = "--direct_running_mode=multi_processing"


@pytest.mark.sweep
def test_several_processes_write_the_bytes_that_one_does(photos, records, bucket, ingest, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", "zip", photos)
    ingest(archive, f"{bucket}/out", split="60/20/20", shards=2, beam=f"{SUBPROCESS} --direct_num_workers=2")
    assert files(f"{bucket}/out") == files(records)


@pytest.mark.slow
def test_a_worker_process_extracts_the_same_features(records, one_layer_backbone, tmp_path):
    for out, flags in (("here", None), ("worker", SUBPROCESS)):
        extract_features(Extraction(records, one_layer_backbone, str(tmp_path / out), flags=flags))
    assert files(tmp_path / "worker") == files(tmp_path / "here")


@pytest.mark.slow
def test_a_worker_process_writes_the_same_question_records(tmp_path):
    listing = QUESTIONS.list_data(
        str(write_rows(tmp_path / "q.json", colour_rows(60))), "", "", TaskSettings()
    )
    bert = str(write_transformers(tmp_path / "bert"))
    for out, flags in (("here", None), ("worker", SUBPROCESS)):
        QUESTIONS.preprocess(listing, str(tmp_path / out), TaskSettings(beam=flags), False, backbone=bert)
    assert files(tmp_path / "worker") == files(tmp_path / "here")


def test_a_workers_error_reaches_the_user_in_its_own_words(records, ingest, tmp_path):
    data = Path(records, "train-00000-of-00002.tfrecord").read_bytes()
    (tmp_path / "a.tfrecord").write_bytes(data * 2 + data[:-1])
    with pytest.raises(RegraftError, match=r"^\S+a.tfrecord, record \d+ .*the file ends inside the record"):
        ingest(tmp_path / "a.tfrecord", tmp_path / "out", beam=SUBPROCESS)

"""Each patch of kfp or of a store's client fails if the library no longer has its target."""

import json
import runpy
import sys

import kfp
import pytest
from boto3.s3 import transfer
from google.cloud.storage.retry import DEFAULT_RETRY
from kfp.dsl.types import artifact_types
from kfp.local import cache, subprocess_task_handler

from regraft import progress
from regraft.runners import kfp_local, kubeflow_client
from regraft.steps import executor
from regraft.storage import gcs, s3


def test_replacing_a_function_that_kfp_lacks_is_an_error():
    with pytest.raises(AttributeError, match="has no renamed"):
        executor.patch_kfp(subprocess_task_handler, "renamed", print)


@pytest.mark.parametrize(
    ("module", "owner", "name"),
    [(kubeflow_client, kfp.Client, "get_kfp_healthz"), (gcs, DEFAULT_RETRY, "_predicate")],
)
def test_a_module_does_not_load_without_the_name_that_it_relies_on(monkeypatch, module, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(AttributeError, match=name):
        runpy.run_path(module.__file__)


def test_s3_does_not_load_if_its_memory_cannot_be_limited(monkeypatch):
    monkeypatch.setattr(transfer.TransferConfig, "__init__", lambda self, **options: None)
    with pytest.raises(AttributeError, match="max_in_memory_upload_chunks"):
        runpy.run_path(s3.__file__)


def test_the_executor_fails_if_the_mount_cannot_be_moved(monkeypatch):
    request = json.dumps({"outputs": {"outputFile": "/gcs/bucket/output.json"}})
    monkeypatch.setattr(sys, "argv", ["executor", "kfp.dsl.executor_main", "--executor_input", request])
    monkeypatch.delattr(artifact_types, "_GCS_LOCAL_MOUNT_PREFIX")
    with pytest.raises(AttributeError, match="has no _GCS_LOCAL_MOUNT_PREFIX"):
        executor.main()


def test_a_cache_hit_is_reported_under_its_steps_name(tmp_path):
    class Reporting(cache.LocalCache):
        pass

    kfp_local.report_cache_hits(Reporting)
    stored = Reporting(str(tmp_path))
    key = stored.compute_key(component_name="comp-strip-head", image="", full_command=[], arguments={})
    events = []
    with progress.redirect_events(events.append):
        assert stored.get(key) is None
        stored.put(key, {"Output": 1})
        assert stored.get(key) == {"Output": 1}
    assert [(event.kind, event.text) for event in events] == [("reused", "strip_head")]

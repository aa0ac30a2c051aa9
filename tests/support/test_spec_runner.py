"""The stand-in orchestrator behaves as a real one, in the ways that other tests lean on."""

import os

import pytest
from kfp import dsl
from support.spec_runner import Run, compiled, execute

component = dsl.component(base_image="python:3.11", install_kfp_package=False)


@component
def say(text: str, note: dsl.Output[dsl.Artifact]) -> str:
    import os

    if text == "fail":
        raise ValueError("as asked")
    note.metadata["greeting"] = os.environ.get("GREETING", "")
    return text


@dsl.pipeline
def greet(text: str, times: int = 2):
    with dsl.ExitHandler(say(text=dsl.PIPELINE_JOB_ID_PLACEHOLDER)):
        said = say(text=text).set_env_variable("GREETING", "hello").outputs["Output"]
        with dsl.If(said == "again"):
            say(text=f"{said} {times} times")


def test_placeholders_are_filled_in(tmp_path):
    steps = execute(compiled(greet), tmp_path, {"text": "again"}, run=Run("job-7")).steps
    assert steps["say-3"].parameters == {"Output": "again 2 times"}
    assert steps["say"].parameters == {"Output": "job-7"}


def test_a_false_condition_skips_its_steps(tmp_path):
    assert list(execute(compiled(greet), tmp_path, {"text": "once"}).steps) == ["say-2", "say"]


def test_after_a_failure_only_the_exit_task_runs_and_the_error_is_raised(tmp_path):
    run = Run()
    with pytest.raises(ValueError, match="as asked"):
        execute(compiled(greet), tmp_path, {"text": "fail"}, run=run)
    assert list(run.steps) == ["say"]


def test_a_containers_variables_reach_its_own_step_alone(tmp_path):
    steps = execute(compiled(greet), tmp_path, {"text": "once"}).steps
    assert steps["say-2"].artifacts["note"]["metadata"] == {"greeting": "hello"}
    assert steps["say"].artifacts["note"]["metadata"] == {"greeting": ""}
    assert "GREETING" not in os.environ


def test_artifacts_under_a_bucket_keep_their_address_and_need_no_mount(bucket):
    steps = execute(compiled(greet), bucket, {"text": "once"}).steps
    assert steps["say"].artifacts["note"]["uri"] == f"{bucket}/say/note"
    assert not os.path.exists(bucket.replace("gs://", "/gcs/"))


def test_a_step_is_the_text_in_the_spec(tmp_path):
    spec = compiled(say)
    command = spec["deploymentSpec"]["executors"]["exec-say"]["container"]["command"]
    command[-1] = command[-1].replace("return text", "return text.upper()")
    assert execute(spec, tmp_path, {"text": "once"}).steps["say"].parameters == {"Output": "ONCE"}

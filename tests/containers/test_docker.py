import csv
import json
import os
import signal
import subprocess
import time

import pytest
from support.tiny_models import write_checkpoint


def test_the_image_is_not_root_and_has_no_entry_point(engine, image):
    assert engine.containers.run(image, ["id", "-u"], remove=True, network_mode="none") == b"1000\n"
    assert not engine.images.get(image).attrs["Config"]["Entrypoint"]


def test_the_demo_in_containers_gives_the_subprocess_runners_result(image, hub, cli, tmp_path):
    def demo(name, *flags):
        done = cli("demo", "--out", tmp_path / name, *flags)
        assert done.returncode == 0, done.stderr
        with open(tmp_path / name / "predictions.csv") as file:
            return list(csv.DictReader(file))

    contained, plain = demo("docker", "--on", "docker", "--image", image), demo("local")
    assert [(row["file"], row["predicted"]) for row in contained] == [
        (row["file"], row["predicted"]) for row in plain
    ]
    assert [float(row["probability"]) for row in contained] == pytest.approx(
        [float(row["probability"]) for row in plain], abs=1e-3
    )
    assert {path.lstat().st_uid for path in (tmp_path / "docker").rglob("*")} == {os.getuid()}


def test_data_is_read_only_and_a_killed_run_leaves_no_container(engine, image, photos, program, tmp_path):
    def running():
        found = engine.containers.list(all=True, filters={"label": "regraft.work"}, ignore_removed=True)
        return [container for container in found if str(tmp_path) in json.dumps(container.attrs["Mounts"])]

    model = write_checkpoint(tmp_path / "model", "vit")
    command = [
        program,
        "run",
        photos,
        "--model",
        model,
        "--out",
        tmp_path / "out",
        "--on",
        "docker",
        "--image",
        image,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("extract_features") for line in process.stderr)
        (container,) = running()
        process.send_signal(signal.SIGKILL)
    assert {mount["Source"]: mount["RW"] for mount in container.attrs["Mounts"]} == {
        str(photos): False,
        str(model): False,
        str(tmp_path / "out"): True,
    }
    assert (container.attrs["Config"]["User"], container.attrs["HostConfig"]["NetworkMode"]) == (
        f"{os.getuid()}:{os.getgid()}",
        "none",
    )
    deadline = time.monotonic() + 20
    while running() and time.monotonic() < deadline:
        time.sleep(0.2)
    assert running() == []


def test_a_step_that_fails_in_a_container_fails_the_run_with_its_cause(image, photos, cli, tmp_path):
    done = cli(
        "run",
        photos,
        "--mode",
        "scratch",
        "--model",
        "nonsense",
        "--out",
        tmp_path,
        "--on",
        "docker",
        "--image",
        image,
    )
    assert done.returncode == 1
    assert "nonsense" in done.stderr
    assert "Traceback" not in done.stderr

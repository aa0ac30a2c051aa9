import http.server
import os
import shutil
import threading

import pytest
from support.pictures import write_classes, write_files
from support.tiny_models import write_checkpoint

from regraft import RegraftError
from regraft.backbones.vision import identify
from regraft.checkpoints.strip import strip_head
from regraft.steps.check_inputs import check_inputs
from regraft.tasks.settings import TaskSettings


@pytest.fixture
def check(tmp_path):
    def run(data, model, mode="fine-tune", **options):
        work = str(tmp_path / "work")
        return check_inputs("images", str(data), str(model), work, TaskSettings(mode=mode, **options))

    return run


@pytest.fixture
def checkpoint(tmp_path):
    return write_checkpoint(tmp_path / "model", "dinov2")


def test_the_listing_changes_with_one_byte_even_if_size_and_time_are_kept(
    photos, checkpoint, check, tmp_path
):
    data = shutil.copytree(photos, tmp_path / "data")
    before = check(data, checkpoint)
    assert check(f"{data}//", checkpoint)._replace(began=before.began) == before
    file = data / "red/000.png"
    stat = file.stat()
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert check(data, checkpoint).listing != before.listing


def test_new_weights_behind_the_same_path_change_the_fingerprint(photos, checkpoint, check):
    before = check(photos, checkpoint)
    write_checkpoint(checkpoint, "dinov2", seed=1)
    assert check(photos, checkpoint).checkpoint_fingerprint != before.checkpoint_fingerprint


def test_a_stripped_checkpoint_stands_for_itself_and_not_for_its_source(photos, checkpoint, check, tmp_path):
    strip_head(str(checkpoint), str(tmp_path / "backbone"))
    shutil.rmtree(checkpoint)
    checked = check(photos, tmp_path / "backbone")
    assert checked.checkpoint == str(tmp_path / "backbone")
    again = strip_head(checked.checkpoint, str(tmp_path / "again"), None, checked.checkpoint_fingerprint)
    assert again.dropped == []


def test_every_wrong_path_is_reported_at_once(check, tmp_path):
    with pytest.raises(RegraftError, match=r"(?s)phtos was not found.*mdoel was not found"):
        check(tmp_path / "phtos", tmp_path / "mdoel")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"model.safetensors": b"version https://git-lfs.github.com/spec/v1"}, "git lfs pull"),
        ({"model.safetensors": b"\x10" + bytes(9)}, "damaged or cut short"),
        ({"model.safetensors": None, "pytorch_model.bin": b""}, "a pickle"),
        ({"config.json": b'{"model_type": "swinv2"}'}, 'type "swinv2"'),
        ({"config.json": b'{"model_type": "vit"}'}, "config.json: 'hidden_size' is missing or invalid"),
        ({"config.json": b"{"}, "not valid JSON"),
        ({"preprocessor_config.json": None}, "input scaling is unknown"),
    ],
)
def test_an_unusable_checkpoint_says_why(photos, checkpoint, check, files, message):
    for name, data in files.items():
        (checkpoint / name).unlink() if data is None else (checkpoint / name).write_bytes(data)
    with pytest.raises(RegraftError, match=message):
        check(photos, checkpoint)


def test_data_in_the_wrong_shape_says_what_is_expected(checkpoint, check, tmp_path):
    with pytest.raises(RegraftError, match="one subfolder per class"):
        check(write_files(tmp_path / "flat", {"a.jpg": b""}), checkpoint)
    with pytest.raises(RegraftError, match='only the class "cat"'):
        check(write_classes(tmp_path / "single", {"cat": 2}), checkpoint)


def test_settings_that_the_model_cannot_honour_fail_first(photos, checkpoint, check):
    with pytest.raises(RegraftError, match="has 3 blocks"):
        check(photos, checkpoint, trainable_blocks=4)
    with pytest.raises(RegraftError, match="needs a transformer"):
        check(photos, "resnet18", mode="scratch", augmentation="tokens")
    with pytest.raises(RegraftError, match="takes an architecture"):
        check(photos, checkpoint, mode="scratch")


def test_the_fast_preset_shrinks_the_input_unless_a_size_is_given(photos, checkpoint, check):
    choices = ({}, {"preset": "fast"}, {"preset": "fast", "image_size": 40})
    assert [check(photos, checkpoint, **options).image_size for options in choices] == [32, 16, 40]
    sizes = [check(photos, "resnet18", "scratch", preset="fast").image_size]
    sizes += [identify.untrained("resnet18").at_size(None, "fast", frozen=True).preprocessing.size]
    assert sizes == [73, 80]  # of 128


class _NoSuchModel(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    do_HEAD = do_GET


@pytest.mark.slow
def test_an_unknown_hub_name_fails_the_run_with_its_own_cause(photos, cli, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), _NoSuchModel) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        done = cli("run", photos, "--model", "no/such", "--out", tmp_path, env=environment)
        server.shutdown()
    assert done.returncode == 1
    assert "error: The model no/such is neither a folder here nor a model" in done.stderr
    assert "Traceback" not in done.stderr
    assert "Traceback" in (tmp_path / "work/run.log").read_text()

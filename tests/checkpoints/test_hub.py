"""Downloads from the Hub, with its own client against a server on loopback."""

import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import urllib.parse

import pytest
from support.servers import QuietHandler, Site
from support.tiny_models import write_checkpoint

from regraft.backbones.vision import identify

COMMIT = "c" * 40


class _Hub(http.server.BaseHTTPRequestHandler):
    """Serves `files` as the one commit of every repository, and counts revisions and downloads."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
        if asked := re.search(r"/revision/(.+)", path):
            self.server.requests["revision", urllib.parse.unquote(asked[1])] += 1
        if file := re.search(r"/resolve/[^/]+/(.+)", path):
            self.server.requests[self.command, file[1]] += 1
            body = files[file[1]]
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]
            body = json.dumps(entries).encode()
        else:
            body = json.dumps(
                {"id": "team/model", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            ).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def served(tmp_path):
    write_checkpoint(tmp_path / "model", "vit")
    with Site(_Hub) as site:
        site.files = {file.name: file.read_bytes() for file in (tmp_path / "model").iterdir()}
        variables = {"HF_ENDPOINT": site.url, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
        site.environment = os.environ | variables
        yield site


def as_type(site, model_type, **more):
    config = json.loads(site.files["config.json"]) | {"model_type": model_type} | more
    site.files["config.json"] = json.dumps(config).encode()


@pytest.mark.parametrize(
    ("command", "model_type", "more", "message"),
    [
        (["check", "PHOTOS", "--model"], "mamba", {}, 'of type "mamba"'),
        (["check", "QUESTIONS", "--model"], "vit", {}, 'of type "vit", and text needs bert'),
        (["extract", "PHOTOS", "--out", "OUT", "--model"], "mamba", {}, 'of type "mamba"'),
        (["preprocess", "QUESTIONS", "--out", "OUT", "--model"], "t5", {}, 'of type "t5"'),
        (["predict", "--question", "a", "--context", "b"], "vit", {}, "does not hold a Regraft model"),
        (
            ["predict", "--question", "a", "--context", "b"],
            "t5",
            {"architectures": ["T5ForQuestionAnswering"]},
            'of type "t5"',
        ),
    ],
)
@pytest.mark.slow
def test_a_model_of_no_use_is_refused_before_its_weights_are_downloaded(
    cli, served, photos, tmp_path, command, model_type, more, message
):
    as_type(served, model_type, **more)
    (questions := tmp_path / "q.jsonl").write_text('{"question": "b?", "context": "a c", "answers": ["a"]}')
    paths = {"PHOTOS": photos, "QUESTIONS": questions, "OUT": tmp_path / "out"}
    done = cli(*(paths.get(word, word) for word in command), "team/model", env=served.environment)
    assert done.returncode == 1
    assert message in done.stderr
    assert served.requests["GET", "config.json"] == 1
    assert served.requests["GET", "model.safetensors"] == 0


def test_strip_takes_a_model_that_cannot_be_trained(cli, served, tmp_path):
    as_type(served, "mamba")
    done = cli("strip", "team/model", "--out", tmp_path / "out", env=served.environment)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out/model.safetensors").is_file()


@pytest.mark.slow
def test_a_revision_may_be_a_pull_request_and_the_model_then_opens_offline(cli, served, photos):
    for offline in ("0", "1"):
        environment = served.environment | {"HF_HUB_OFFLINE": offline}
        done = cli("check", photos, "--model", "team/model@refs/pr/1", env=environment)
        assert done.returncode == 0, done.stderr
    assert {key[1] for key in served.requests if key[0] == "revision"} == {"refs/pr/1"}
    assert served.requests["GET", "model.safetensors"] == 1


@pytest.mark.slow
def test_a_cached_configuration_is_not_taken_for_a_model_without_weights(cli, served, photos, tmp_path):
    as_type(served, "mamba")
    assert cli("check", photos, "--model", "team/model", env=served.environment).returncode == 1
    done = cli("strip", "team/model", "--dry-run", env=served.environment | {"HF_HUB_OFFLINE": "1"})
    assert "cannot be reached" in done.stderr


class _Refusing(QuietHandler):
    """Answers as the Hub or as a proxy, with the status that the repository is named after."""

    def do_GET(self):
        status = int(re.search(r"team/\D*(\d+)", self.path)[1])
        self.send_response(status)
        if "gated" in self.path:
            self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def do_CONNECT(self):
        self.send_error(403)


_DOWNLOAD = """
import sys
from regraft import RegraftError
from regraft.checkpoints import hub
for name in sys.argv[1:]:
    try:
        hub.download(name, None, ["config.json"])
    except RegraftError as error:
        print(repr(error))
"""


def test_each_refusal_names_its_own_remedy(tmp_path):
    def errors(names, **variables):
        environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"} | variables
        return subprocess.check_output(
            [sys.executable, "-c", _DOWNLOAD, *names], env=environment, text=True
        ).splitlines()

    remedies = {"429": "Wait a few minutes", "402": "used up its downloads", "gated401": "Accept its terms"}
    remedies |= {"404": "Check the spelling", "503": "Try again later"}
    with Site(_Refusing) as site:
        found = errors([f"team/{name}" for name in remedies], HF_ENDPOINT=site.url)
        proxies = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), site.url) | dict.fromkeys(
            ("NO_PROXY", "no_proxy"), ""
        )
        found += errors(["team/model"], HF_ENDPOINT="https://127.0.0.1:9", **proxies)
    for remedy, error in zip([*remedies.values(), "Check HTTPS_PROXY"], found, strict=True):
        assert remedy in error


def test_the_image_settings_of_transformers_5_are_downloaded_and_read(served, program, tmp_path):
    settings = json.loads(served.files.pop("preprocessor_config.json")) | {"image_mean": [0.25] * 3}
    served.files["processor_config.json"] = json.dumps({"image_processor": settings}).encode()
    subprocess.run(
        [program, "strip", "team/model", "--out", tmp_path / "out"], env=served.environment, check=True
    )
    assert identify.of_backbone(str(tmp_path / "out")).preprocessing.mean == pytest.approx([0.25] * 3)

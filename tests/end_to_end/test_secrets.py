"""No password, key, signature or local folder reaches anything that is shown or shipped."""

import base64
import copy
import csv
import json
import os
import shutil
import stat
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from support.pictures import COLOURS, speckled
from support.release_files import command, read_json
from support.servers import QuietHandler, Site
from support.spec_runner import compiled, execute
from support.standins import Kubeflow
from support.tiny_bert import colour_rows, write_rows
from support.tiny_texts import write_csv, write_encoder, write_texts

import regraft
from regraft import RegraftError, storage
from regraft.cli import main
from regraft.storage import urls
from regraft.storage.documents import shipped_name

MARK = "hush4hush"


class Guarded(QuietHandler):
    """Serves each file only for its own query and password."""

    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        needed, body = self.server.files.get(self.path, (None, b""))
        if needed not in ("", login):
            return self.send_error(403)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


def secret():
    return f"{MARK}{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="module")
def site():
    def publish(name, body, login=True):
        login = f"{secret()}:{secret()}" if login else ""
        path = f"/{name}{'&' if '?' in name else '?'}sig={secret()}"
        server.files[path] = login, body
        return server.url.replace("//", f"//{login}@" if login else "//") + path

    with Site(Guarded) as server:
        server.publish = publish
        yield server


def listed(site, count, seed):
    """A list of signed images that differ only in their queries, with a copy and a broken one."""
    images = [(speckled([seed, n], COLOURS[label]), label) for n, label in enumerate([*COLOURS] * count)]
    images += [images[0], (b"no image", "red")]
    rows = [f"{site.publish(f'img?id={seed}-{n}', data)},{label}" for n, (data, label) in enumerate(images)]
    return site.publish(f"lists{seed}/photos.csv", "\n".join(["image,label", *rows]).encode())


@pytest.fixture(scope="module")
def inputs(site, one_layer_backbone, tmp_path_factory):
    archive = shutil.make_archive(tmp_path_factory.mktemp("model") / "backbone", "gztar", one_layer_backbone)
    data = listed(site, 10, 0)
    first_row = storage.read_bytes(data).splitlines()[1]
    return {
        "data": data,
        "validation_data": listed(site, 3, 1),
        "test_data": listed(site, 3, 2),
        "model": site.publish("models/backbone.tar.gz", Path(archive).read_bytes()),
        "label_names": site.publish("names/labels.txt", b"red\ngreen\nblue\n"),
        "corrections": site.publish("fixes/corrections.csv", b"file,label\n" + first_row),
        "origin": f"a copy of https://{secret()}:{secret()}@example.com/photos?key={secret()}",
    }


def flags(inputs, *names):
    return [f"--{name.replace('_', '-')}={inputs[name]}" for name in names or inputs if name != "data"]


def leaks(folder):
    """Lists the files that hold a secret. A listing needs its images' signatures, and is private."""
    files = [path for path in folder.rglob("*") if path.is_file() and MARK.encode() in path.read_bytes()]
    private = [path for path in files if stat.S_IMODE(path.parents[1].stat().st_mode) == 0o700]
    return [path for path in files if path not in private or path.parents[1].name != "listings"]


@pytest.fixture
def attempt(monkeypatch, capfd):
    """Runs a command from its entry point, and returns its exit status and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["regraft", *map(str, arguments)])
        monkeypatch.setattr(regraft.cli, "app", copy.copy(app))  # main drops the other commands
        with pytest.raises(SystemExit) as ended:
            main()
        printed = "".join(capfd.readouterr())
        assert MARK not in printed
        return ended.value.code, printed

    app = regraft.cli.app
    return run


@pytest.fixture(scope="module")
def trained(cli, inputs, tmp_path_factory):
    root = tmp_path_factory.mktemp("secrets")
    keys = {name: secret() for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "REGRAFT_KUBEFLOW_TOKEN")}
    places = "--out", root / "out", "--registry", root / "models", "--mode", "features", "--max-rejected", 0.5
    done = cli("run", inputs["data"], *flags(inputs), *places, env=os.environ | keys)
    assert done.returncode == 0, done.stderr
    return root, done.stdout + done.stderr


@pytest.mark.slow
def test_a_run_fetches_with_every_secret_and_keeps_none(trained):
    root, printed = trained
    assert MARK not in printed
    assert leaks(root) == []
    assert "Applied 1 of 1 correction" in printed
    assert stat.S_IMODE((root / "out/work").stat().st_mode) == 0o700
    assert read_json(root / "out/metrics.json")["accuracy"] == 1
    with open(root / "out/predictions.csv") as file:
        assert len({row["file"] for row in csv.DictReader(file)}) == 9
    assert "/img#q-" in (root / "out/rejected.csv").read_text()


@pytest.mark.slow
def test_no_other_command_shows_or_stores_a_secret(trained, inputs, site, attempt, tmp_path):
    models, data, lenient = trained[0] / "models", inputs["test_data"], "--max-rejected=0.5"
    image = site.publish("new/red.png", speckled(0, COLOURS["red"]))
    config = site.publish("settings/a.yaml", f"data: {inputs['data']}\nmax_rejected: 0.5\n".encode())
    commands = [
        ["check", "--config", config, *flags(inputs, "model", "test_data"), "--json"],
        ["run", inputs["data"], *flags(inputs), "--out", tmp_path / "planned", "--dry-run"],
        ["preprocess", inputs["data"], "--out", tmp_path / "records", lenient],
        ["count", tmp_path / "records", "--expect", inputs["data"]],
        ["show", data, "--out", tmp_path / "sheet.png"],
        ["strip", inputs["model"], "--out", tmp_path / "backbone"],
        ["extract", data, *flags(inputs, "model"), "--out", tmp_path / "features", lenient],
        ["evaluate", models, data, "--out", tmp_path / "scores", lenient],
        ["compare", models, trained[0] / "out", "--data", data, "--out", tmp_path / "compared", lenient],
        ["predict", models, image, "--json"],
        ["predict", models, data, image, "--out", tmp_path / "batch", lenient],
        ["export", models, "--format", "onnx", "--data", data, "--out", tmp_path / "exported", lenient],
        ["models", "list", models, "--json"],
        ["models", "verify", models],
    ]
    for words in commands:
        status, printed = attempt(*words)
        assert status == 0, printed
    assert leaks(tmp_path) == []
    # An image whose address must not be written is copied, so that it can still be labelled.
    assert len(list((tmp_path / "batch/to_label").iterdir())) == 10


@pytest.mark.slow
def test_texts_and_questions_are_fetched_with_their_secrets(site, attempt, tmp_path):
    texts = site.publish("texts/a.csv", write_texts(tmp_path / "a.csv", 60).read_bytes())
    write_rows(tmp_path / "a.jsonl", colour_rows(30))
    questions = site.publish("questions/a.jsonl", (tmp_path / "a.jsonl").read_bytes())
    bert = write_encoder(tmp_path / "bert")
    vocabulary = site.publish("vocabulary/vocab.txt", (bert / "vocab.txt").read_bytes())
    for data, rows in ((texts, 60), (questions, 30)):
        out = tmp_path / f"records-{rows}"
        status, printed = attempt(
            "preprocess", data, "--model", bert, "--vocab-file", vocabulary, "--out", out
        )
        assert (status, read_json(out / "manifest.json")["written"]) == (0, rows), printed
    assert leaks(tmp_path) == []


@pytest.mark.slow
def test_a_pipeline_that_is_given_whole_urls_passes_them_between_its_steps_and_ships_none(inputs, tmp_path):
    spec = compiled(regraft.pipelines.image_classification("features"))
    given = inputs | {"work": str(tmp_path / "work"), "results": str(tmp_path / "out"), "max_rejected": 0.5}
    run = execute(spec, tmp_path / "steps", given)
    assert run.steps["check-inputs"].parameters["checkpoint"] == inputs["model"]
    assert leaks(tmp_path) == []
    (listing,) = tmp_path.glob("work/listings/*/listing.json")
    fetch = "from regraft import storage; from regraft.data.listing import Listing\n"
    fetch += f"print(storage.is_file(Listing.read('{listing.parent}').locations()[0]))"
    assert subprocess.check_output([sys.executable, "-c", fetch], text=True) == "True\n"


@pytest.mark.slow
def test_a_cluster_gets_staged_copies_and_no_secret_in_its_parameters(inputs, minio, tmp_path):
    with Kubeflow("2.16.1") as cluster:
        cloud = {"endpoint": cluster.url.replace("//", f"//me:{secret()}@"), "image": "my/image:1"}
        given = {"out": tmp_path, "mode": "features", "max_rejected": 0.5, "on": "kubeflow", "cloud": cloud}
        result = regraft.run(regraft.Settings(**inputs | given), quiet=True)
    assert result.metrics["accuracy"] == 1
    assert MARK not in json.dumps(cluster.jobs[0].request) + str(result)
    assert leaks(tmp_path) == []


@pytest.mark.parametrize(
    "url", [f"http://me:{MARK}@127.0.0.1:9/a.csv", f"http://127.0.0.1:9/b.csv?X-Amz-Signature={MARK}"]
)
@pytest.mark.parametrize("flag", ["--test-data", "--model", "--corrections"])
def test_compile_and_schedule_refuse_a_url_with_a_secret(attempt, tmp_path, url, flag):
    scheduling = "schedule", "apply", "weekly", "--data", "photos", "--registry", "models"
    for words in (("compile", "photos", "--out", tmp_path / "a.yaml"), scheduling):
        status, printed = attempt(*words, flag, url)
        assert (status, "cannot be stored in a pipeline" in printed) == (1, True)
    assert not (tmp_path / "a.yaml").exists()


def test_errors_show_no_secret(attempt, site, monkeypatch, tmp_path):
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", "0")
    missing = site.url.replace("//", f"//me:{MARK}@") + f"/gone.csv?sig={MARK}"
    (unreachable := tmp_path / "a.csv").write_text(
        "".join(f"http://me:{MARK}@127.0.0.1:9/{n}.jpg?sig={MARK},{n % 2}\n" for n in range(4))
    )
    for words, status in (
        (["check", missing], 1),
        (["check", unreachable], 1),
        (["check", f"http://me:{MARK}/x@127.0.0.1:9/a.csv"], 1),
        (["check", f"ftp://me:{MARK}@127.0.0.1:9/a.csv"], 1),
        (["check", "photos", missing], 2),
        (["check", "photos", "--split", f"see {missing}"], 1),
        (["check", "photos", "--beam", f"dask tcp://me:{MARK}@127.0.0.1:9"], 1),
        (["check", "photos", "--beam", f"--runner=FlinkRunner --s3_secret_access_key={MARK}"], 1),
        (["serve", missing], 1),
    ):
        assert attempt(*words)[0] == status
    for endpoint in (f"http://me:{MARK}@127.0.0.1:9", f"http://me:{MARK}@not a host"):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with pytest.raises(RegraftError) as error:
            storage.read_bytes("s3://shared/a")
        assert MARK not in str(error.value)


def test_images_beside_a_list_are_fetched_with_its_password(site, ingest, tmp_path):
    for n, label in enumerate([*COLOURS] * 2):
        site.files[f"/beside/{label}/{n}.png"] = f"me:{MARK}", speckled(n, COLOURS[label])
    rows = "".join(f"{label}/{n}.png,{label}\n" for n, label in enumerate([*COLOURS] * 2))
    site.files["/beside/a.csv"] = f"me:{MARK}", rows.encode()
    assert ingest(site.url.replace("//", f"//me:{MARK}@") + "/beside/a.csv", tmp_path).written == 6
    assert leaks(tmp_path) == []


def test_public_names_tell_queries_apart_and_outlast_a_signature():
    first, second, signed_again = (
        urls.public_name(f"HTTPS://me:pw@host/img?{query}")
        for query in ("id=1&X-Amz-Signature=a", "id=2&X-Amz-Signature=a", "id=1&X-Amz-Signature=b")
    )
    assert first == signed_again == urls.public_name(first) != second
    assert first.partition("#")[0] == "https://host/img"
    assert urls.public_name("s3://KEY:a/b@bucket/a?b") == "s3://bucket/a?b"
    for plain in (
        "/a/b?c",
        "gs://b/a@b?c#d",
        "hf://org/name@main",
        "http://[::1]:80/a@2x.png",
        "http://h:80/a@b",
    ):
        assert urls.public_name(plain) == plain


def test_a_model_and_its_export_name_no_local_folder_and_the_export_no_example(colour_model, tmp_path):
    root = Path(colour_model).parent
    command("export", colour_model, "--format", "onnx", "--out", tmp_path / "exported")
    write_csv(
        tmp_path / "a.csv", [(root / "photos/red/000.png", "red"), ("gone.png", "red")], ("image", "label")
    )
    command("evaluate", colour_model, tmp_path / "a.csv", "--out", tmp_path / "scores")
    exported = list((tmp_path / "exported").iterdir())
    shipped = [
        *Path(colour_model).iterdir(),
        root / "features/features.json",
        tmp_path / "scores/report.html",
    ]
    assert [path for path in shipped + exported if str(root.parent).encode() in path.read_bytes()] == []
    assert read_json(f"{colour_model}/model.json")["made_from"]["checkpoint"] == "m.keras"
    hashes = read_json(f"{colour_model}/trained_on.json")["examples"]
    assert not any(digest.encode() in path.read_bytes() for path in exported for digest in hashes)


@pytest.mark.parametrize(("given", "is_off"), [({}, True), ({"HF_HUB_DISABLE_TELEMETRY": "0"}, False)])
def test_the_hubs_telemetry_is_off_unless_the_user_says_otherwise(given, is_off):
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name} | given
    environment |= {"HF_HUB_OFFLINE": "1"}
    script = """
import contextlib, huggingface_hub.constants as client
from regraft.checkpoints import hub
with contextlib.suppress(hub.HubUnreachableError):
    hub.download("made/up", None, [])
print(client.HF_HUB_DISABLE_TELEMETRY)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == f"{is_off}\n"
    )


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("/home/ann/nets/m.keras", "m.keras"),
        ("/home/ann/runs/flowers/model/", "flowers/model"),
        ("/home/ann/nets/e5-small/model.safetensors", "e5-small/model.safetensors"),
        ("/home/ann/hub/models--a--b/snapshots/1f2e", "models--a--b/snapshots/1f2e"),
    ],
)
def test_a_local_checkpoint_keeps_as_much_of_its_path_as_names_it(location, name):
    assert shipped_name(location) == name

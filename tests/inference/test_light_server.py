"""regraft serve with an export: what it refuses, the Open Inference Protocol, and the log.

tests/tasks holds every task's export to the answers of its model.
"""

import json
import shutil
import stat
import struct
import subprocess
import time

import pytest
from starlette.testclient import TestClient
from support import pytorch
from support.light_server import assert_alike, light_command, light_server
from support.paths import ROOT
from support.pictures import COLOURS, speckled
from support.release_files import command, read_json
from support.text_models import write_model
from support.tiny_texts import AWKWARD, write_encoder, write_modules

import regraft
from regraft import RegraftError, storage
from regraft.inference.server import application
from regraft.settings.inference import ServingOptions
from regraft.tasks.settings import TaskSettings

TEXTS = ["a red hat", "caf\u00e9 \U0001f600 [SEP] green", "a blue hat " * 400]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    """Has a model with a prompt, and its export."""
    root = tmp_path_factory.mktemp("texts")
    write_modules(source := write_encoder(root / "bert"), 32, prompts={"classification": "what colour? "})
    command("export", write_model(source, root / "model"), "--out", root / "exported")
    return root


@pytest.fixture(scope="module")
def photos(colour_model, tmp_path_factory):
    command("export", colour_model, "--out", out := tmp_path_factory.mktemp("photos") / "exported")
    return out


def serving(folder, **options):
    return TestClient(application(str(folder), TaskSettings(), 2**20, ServingOptions(**options)))


def predictions(folder, instances, **options):
    with serving(folder, **options) as client:
        return client.post("/predict", json={"instances": instances}).json()["predictions"]


def edited(folder, copy, **fields):
    shutil.copytree(folder, copy)
    (copy / "export.json").write_text(json.dumps(read_json(copy / "export.json") | fields))
    return copy


def test_awkward_and_long_texts_get_the_models_answers(texts):
    instances = [text.encode(errors="replace").decode() for text in (*TEXTS, *AWKWARD)]
    assert_alike(predictions(texts / "exported", instances), predictions(texts / "model", instances))


def test_it_abstains_by_the_exports_thresholds_and_describes_them(texts, tmp_path):
    (plain,) = predictions(texts / "exported", TEXTS[:1])
    above, below = plain["probability"] + 0.01, plain["probability"] - 0.01
    strict = edited(texts / "exported", tmp_path / "strict", threshold=above)
    excepted = edited(strict, tmp_path / "excepted", class_thresholds={plain["label"]: below})
    assert predictions(excepted, TEXTS[:1])[0]["label"] == plain["label"]
    assert predictions(strict, TEXTS[:1], threshold=below)[0]["label"] == plain["label"]
    with serving(strict) as client:
        assert infer(client, text=TEXTS[:1]).json()["outputs"][0]["data"] == [""]
        assert [
            line[-3:]
            for line in client.get("/metrics").text.splitlines()
            if line.startswith("regraft_abstentions_total")
        ] == ["1.0"]
    described = serving(excepted).get("/metadata").json()
    assert described["labels"] == regraft.load(texts / "model").labels
    assert (described["threshold"], described["label_thresholds"]) == (above, {plain["label"]: below})
    assert {"POST /predict", "POST /v2/models/{name}/infer"} < set(described["routes"])


def test_several_labels_are_a_list_and_a_row_of_probabilities(texts, tmp_path):
    labels = read_json(texts / "exported/export.json")["labels"]
    several = edited(texts / "exported", tmp_path / "several", thresholds=[0, *[1.1] * (len(labels) - 1)])
    given, table, *_ = infer(serving(several), text=TEXTS[:2]).json()["outputs"]
    assert list(map(json.loads, given["data"])) == [labels[:1]] * 2
    assert table["shape"] == [2, len(labels)]
    assert table["data"] == [
        row["probabilities"][label] for row in predictions(several, TEXTS[:2]) for label in labels
    ]


def test_an_export_that_cannot_be_served_names_the_remedy(texts, tmp_path):
    with pytest.raises(RegraftError, match="export with --format onnx"):
        serving(edited(texts / "exported", tmp_path / "litert", format="litert"))
    with pytest.raises(RegraftError, match="Give --max-tokens to regraft export"):
        application(str(texts / "exported"), TaskSettings(max_tokens=16), 2**20)
    with pytest.raises(RegraftError, match="only regraft serve takes"):
        regraft.load(texts / "exported")
    for name, damage in (("short", lambda data: data[:-9]), ("zeros", lambda data: bytes(len(data)))):
        file = edited(texts / "exported", tmp_path / name) / "model.onnx"
        file.write_bytes(damage(file.read_bytes()))
        with pytest.raises(RegraftError, match="Copy the whole folder again"):
            serving(file.parent)


def test_without_tensorflow_a_model_is_refused_plainly(texts):
    done = subprocess.run(
        light_command("serve", texts / "model", "--port", 0), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.splitlines()[0]) == (
        1,
        "error: This install has no TensorFlow, so it can only serve what regraft export wrote.",
    )


def test_an_export_without_its_reference_has_no_unfamiliarity(photos, tmp_path):
    for file in edited(photos, tmp_path / "bare").glob("reference.*"):
        file.unlink()
    answer = serving(tmp_path / "bare").post("/predict", content=speckled(0, COLOURS["red"])).json()
    assert list(answer["predictions"][0]) == ["label", "probability"]


@pytest.mark.slow
def test_kserves_own_client_gets_the_same_answers_in_each_protocol(texts):
    if not pytorch.PYTHON.exists():
        pytest.skip("KServe's client is absent; install it with: make .venv-torch/.installed")
    with light_server(texts / "exported", "--name", "colours") as url:
        script = ROOT / "tests/support/kserve_client.py"
        found = json.loads(
            subprocess.check_output([pytorch.PYTHON, "-P", script, url, "colours", *TEXTS]).splitlines()[-1]
        )
    expected = predictions(texts / "model", TEXTS)
    assert found["ready"] == [True, True, True, False]
    assert_alike(found["v1"], expected)
    for form in ("json", "binary"):
        assert found[form]["label"] == [row["label"] for row in expected]
        assert found[form]["probability"] == pytest.approx([row["probability"] for row in expected], abs=1e-3)
    assert "instances[0]: it is empty" in found["refusal"]


def infer(client, changes=None, **columns):
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [len(data)], "data": data}
        for name, data in columns.items()
    ]
    return client.post("/v2/models/m/infer", json={"inputs": inputs} | (changes or {}))


def test_images_come_as_binary_tensors_with_ids_and_chosen_outputs(photos):
    def posted(binary):
        tensor = {
            "name": "x",
            "datatype": "BYTES",
            "shape": [2, 1],
            "parameters": {"binary_data_size": len(binary)},
        }
        ids = {"name": "id", "datatype": "INT64", "shape": [2], "data": [7, 9]}
        header = json.dumps(
            {"inputs": [ids, tensor], "outputs": [{"name": "label"}, {"name": "id"}]}
        ).encode()
        return client.post(
            "/v2/models/m/infer",
            content=header + binary,
            headers={"Inference-Header-Content-Length": str(len(header))},
        )

    client = serving(photos)
    files = [speckled(0, COLOURS[name]) for name in ("green", "red")]
    binary = b"".join(struct.pack("<I", len(file)) + file for file in files)
    assert [one["data"] for one in posted(binary).json()["outputs"]] == [["green", "red"], [7, 9]]
    for wrong in (binary[:-1], binary + b"\0"):
        assert "does not fit its shape" in posted(wrong).json()["error"]


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"inputs": []}, "inputs: List should have at least 1 item"),
        ({"inputs": [{"name": "a", "datatype": "INT64", "shape": [1], "data": [1]}]}, "as BYTES"),
        (
            {"inputs": [{"name": "a", "datatype": "BYTES", "shape": [2], "data": ["a"]}]},
            "does not fit its shape",
        ),
        (
            {"inputs": [{"name": "a", "datatype": "BYTES", "shape": [1, 2], "data": ["a", "b"]}]},
            "with a shape from",
        ),
        (
            {"inputs": [{"name": n, "datatype": "BYTES", "shape": [1], "data": ["a"]} for n in "ab"]},
            "takes text",
        ),
        ({"outputs": [{"name": "logits"}]}, 'There is no output "logits". There are: label, probability'),
        ({"parameters": {"topk": 3}}, "Unknown parameter"),
    ],
)
def test_a_wrong_request_is_refused_with_its_cause(texts, changes, error):
    response = infer(serving(texts / "exported"), changes, text=["a red hat"])
    assert response.status_code == 400
    assert error in response.json()["error"]


def test_another_version_is_not_found(texts):
    client = serving(texts / "exported")
    version = client.get("/health").json()["model_version"]
    assert [client.get(f"/v2/models/m/versions/{one}/ready").status_code for one in (version, "0")] == [
        200,
        404,
    ]


def logged(folder):
    return [
        json.loads(line) for file in sorted(folder.glob("*.jsonl")) for line in file.read_text().splitlines()
    ]


def test_the_log_keeps_the_newest_requests_within_its_size_and_is_private(texts, tmp_path):
    for start in range(0, 40, 4):
        predictions(
            texts / "exported",
            [f"{n} {'z' * 50_000}" for n in range(start, start + 4)],
            log=str(tmp_path / "log"),
            log_mb=1,
        )
    assert 500_000 < sum(file.stat().st_size for file in (tmp_path / "log").iterdir()) <= 1_000_000
    numbers = [int(row["text"].split()[0]) for row in logged(tmp_path / "log")]
    assert numbers == list(range(numbers[0], 40))
    assert stat.S_IMODE((tmp_path / "log").stat().st_mode) == 0o700


def test_old_photos_leave_the_log_with_their_table(photos, tmp_path):
    files = [("file", speckled(n, COLOURS["red"])) for n in range(12)]
    for _ in range(5):
        with serving(photos, log=str(log := tmp_path / "log"), log_mb=1) as client:
            client.post("/predict", files=files)
    named = {row["file"] for row in logged(log)}
    assert 12 <= len(named) < 60
    assert named == {file.name for file in log.iterdir() if file.suffix != ".jsonl"}


def test_the_log_needs_a_folder_of_its_own(texts, tmp_path):
    (tmp_path / "mine.csv").write_text("text\n")
    with pytest.raises(RegraftError, match=r"holds other files, like mine\.csv"):
        serving(texts / "exported", log=str(tmp_path))


def test_a_log_that_cannot_be_written_fails_no_request(texts, tmp_path):
    with serving(texts / "exported", log=str(log := tmp_path / "log")) as client:
        log.rmdir()
        log.touch()
        assert client.post("/predict", json={"instances": TEXTS}).status_code == 200
        while "regraft_unlogged_total 3.0" not in client.get("/metrics").text:
            time.sleep(0.1)


def test_the_export_and_the_log_may_lie_in_a_bucket(texts, s3_bucket, tmp_path):
    storage.copy_folder(str(texts / "exported"), f"{s3_bucket}/exported")
    predictions(f"{s3_bucket}/exported", TEXTS, log=f"{s3_bucket}/log")
    summary = json.loads(command("predict", texts / "model", f"{s3_bucket}/log", "--out", tmp_path, "--json"))
    assert summary["predicted"] == len(TEXTS)

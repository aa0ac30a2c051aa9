"""regraft serve: an image model in a real process, and a question model in this one."""

import base64
import gzip
import os
import socket
import subprocess
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from PIL import Image
from starlette.testclient import TestClient
from support.pictures import COLOURS, RED_HEIC, encoded, speckled
from support.servers import free_port, wait_for
from support.task_parts import extract_features
from support.tiny_bert import colour_rows, write_one_block, write_rows, write_transformers
from typer.testing import CliRunner

import regraft
from regraft.classification.extraction import Extraction
from regraft.cli import app
from regraft.inference.load import model_folder
from regraft.inference.server import application
from regraft.settings import ClassifierOptions
from regraft.tasks.images.features import fit_classifier
from regraft.tasks.settings import TaskSettings


@pytest.fixture(scope="module")
def model(emulator, records, backbones, tmp_path_factory):
    features = str(tmp_path_factory.mktemp("features"))
    extract_features(Extraction(records, backbones["dinov2"], features))
    fit_classifier(
        features, backbones["dinov2"], "gs://shared/served", ClassifierOptions(), saved_model=False
    )
    return "gs://shared/served"


@pytest.fixture(scope="module")
def url(model, program):
    """Starts a server that is configured by environment variables, as on Vertex AI."""
    port, route = free_port(), "/v1/endpoints/1/deployedModels/2"
    variables = {
        "AIP_STORAGE_URI": model,
        "AIP_HTTP_PORT": str(port),
        "AIP_HEALTH_ROUTE": route,
        "AIP_PREDICT_ROUTE": f"{route}:predict",
    }
    with subprocess.Popen([program, "serve", "--max-request-mb", "1"], env=os.environ | variables) as process:
        try:
            wait_for(port, process)
            assert requests.get(f"http://127.0.0.1:{port}{route}").status_code == 200
            yield f"http://127.0.0.1:{port}{route}:predict"
        finally:
            process.kill()


def instance(data):
    return {"image_bytes": {"b64": base64.b64encode(data).decode()}}


def test_predictions_equal_the_loaded_models_for_rotated_aliased_and_heif_images(url, model):
    photo, exif = Image.new("RGB", (96, 48), COLOURS["blue"]), Image.Exif()
    photo.paste(COLOURS["red"], (0, 0, 48, 48))
    exif[0x0112] = 6
    board = Image.fromarray((np.indices((97, 97)).sum(0) % 2 * 255).astype(np.uint8))
    images = [encoded(photo, "JPEG", exif=exif), encoded(board), RED_HEIC]
    served = requests.post(url, json={"instances": list(map(instance, images))}).json()["predictions"]
    *expected, without_exif = regraft.load(model).predict([*images, encoded(photo, "JPEG")])
    assert served == [
        {
            "label": p.label,
            "probability": pytest.approx(p.probability, abs=1e-5),
            "unfamiliarity": pytest.approx(p.unfamiliarity, rel=1e-2),
        }
        for p in expected
    ]
    assert abs(without_exif.probability - expected[0].probability) > 1e-4


def test_concurrent_requests_each_get_their_own_answers(url):
    labels = [np.random.default_rng(n).choice(list(COLOURS), 1 + n % 5).tolist() for n in range(32)]

    def predict(seed):
        body = {"instances": [instance(speckled(seed, COLOURS[label])) for label in labels[seed]]}
        return [row["label"] for row in requests.post(url, json=body).json()["predictions"]]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(predict, range(32))) == labels


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"instances": [instance(speckled(0)), instance(b"junk")]}, 400, "instances[1]: not an image"),
        ({"instances": [__file__]}, 400, "instances[0]: it is not like"),
        ({"instances": [[[0.5]]]}, 400, "instances[0]: it is not like"),
        ({"instances": [0] * 257}, 400, "1 to 256 instances"),
        ([], 400, "Send JSON like"),
        ({"instances": [instance(bytes(1 << 20))]}, 413, "over 1 MB"),
    ],
)
def test_a_bad_request_gets_an_error_that_says_what_is_wrong(url, body, status, message):
    response = requests.post(url, json=body)
    assert response.status_code == status
    assert message in response.json()["error"]


def test_the_server_listens_on_one_loopback_address_only(url):
    port = urllib.parse.urlsplit(url).port
    # This would fail with "Address already in use" if the server listened on every address.
    socket.create_server(("127.0.0.2", port)).close()


def test_a_port_that_is_in_use_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(regraft.RegraftError, match=f"Cannot listen on 127.0.0.1:{port}"):
            CliRunner().invoke(app, ["serve", "model", "--port", str(port)], catch_exceptions=False)


def test_questions_are_answered_at_the_default_route(tmp_path):
    checkpoint = write_one_block(tmp_path, write_transformers, "bert_tiny_after_squad", 0.3)
    rows = colour_rows(4)
    options = TaskSettings()
    client = TestClient(application(model_folder(checkpoint, options), options, 1 << 20))
    served = client.post("/predict", json={"instances": rows}).json()["predictions"]
    expected = regraft.load(checkpoint).predict(rows)
    assert [(row["id"], row["answer"]) for row in served] == [(p.id, p.answer) for p in expected]

    refused = client.post("/predict", json={"instances": [rows[0], {"question": "Why?"}]})
    assert refused.status_code == 400
    assert refused.json()["error"].startswith("instances[1]: it has no passage")

    upload = write_rows(tmp_path / "questions.jsonl", rows).read_bytes()
    assert client.post("/predict", content=upload).json()["predictions"] == served
    for content, message in (
        (gzip.compress(upload), "it is compressed"),
        (upload * 65, "over 256 questions"),
        ("question,context\nWhat colour?,Le café était très élégant".encode("cp1252"), "not in Unicode"),
    ):
        assert message in client.post("/predict", content=content).json()["error"]
    uploaded = client.post("/predict?maxPredictions=2", files={"file": upload}).json()["predictions"]
    assert [row["displayNames"] for row in uploaded] == [
        [span.text for span in p.candidates[:2]] for p in expected
    ]

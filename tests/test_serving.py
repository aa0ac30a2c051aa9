"""regraft serve, as a real process."""

import base64
import contextlib
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from pictures import COLOURS, encoded, speckled
from PIL import Image
from servers import free_port, wait_for
from tiny_bert import colour_rows, tensors, write_transformers

import regraft
from regraft.settings import ClassifierOptions
from regraft.tasks.images.features.extract import extract_features
from regraft.tasks.images.features.linear_probe import fit_classifier


@contextlib.contextmanager
def serving(command, port, **variables):
    with subprocess.Popen(list(map(str, command)), env=os.environ | variables) as process:
        try:
            wait_for(port, process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def model(emulator, records, backbones, tmp_path_factory):
    features = str(tmp_path_factory.mktemp("features"))
    extract_features(records, backbones["dinov2"], features)
    fit_classifier(
        features, backbones["dinov2"], "gs://shared/served", ClassifierOptions(), saved_model=False
    )
    return "gs://shared/served"


@pytest.fixture(scope="module")
def url(model, program):
    """Told everything by variables, as on Vertex AI."""
    port, route = free_port(), "/v1/endpoints/1/deployedModels/2"
    variables = {
        "AIP_HTTP_PORT": str(port),
        "AIP_HEALTH_ROUTE": route,
        "AIP_PREDICT_ROUTE": f"{route}:predict",
    }
    with serving(
        [program, "serve", "--max-request-mb", 1], port, AIP_STORAGE_URI=model, **variables
    ) as address:
        assert requests.get(address + route).status_code == 200
        yield f"{address}{route}:predict"


def instance(data):
    return {"image_bytes": {"b64": base64.b64encode(data).decode()}}


def test_it_answers_as_the_evaluated_model_does_for_a_rotated_photo_and_a_checkerboard(url, model):
    photo, exif = Image.new("RGB", (96, 48), COLOURS["blue"]), Image.Exif()
    photo.paste(COLOURS["red"], (0, 0, 48, 48))
    exif[0x0112] = 6
    board = Image.fromarray((np.indices((97, 97)).sum(0) % 2 * 255).astype(np.uint8))
    images = [encoded(photo, "JPEG", exif=exif), encoded(board), encoded(photo, "HEIF")]
    served = requests.post(url, json={"instances": list(map(instance, images))}).json()["predictions"]
    *wanted, sideways = regraft.load(model).predict([*images, encoded(photo, "JPEG")])
    assert served == [
        {"label": p.label, "probability": pytest.approx(p.probability, abs=1e-5)} for p in wanted
    ]
    assert abs(sideways.probability - wanted[0].probability) > 1e-4


def test_concurrent_requests_each_get_their_own_answers(url):
    def ask(seed):
        labels = np.random.default_rng(seed).choice(list(COLOURS), 1 + seed % 5).tolist()
        body = {"instances": [instance(speckled(seed, COLOURS[label])) for label in labels]}
        return [found["label"] for found in requests.post(url, json=body).json()["predictions"]] == labels

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(ask, range(64)))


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
def test_a_bad_request_is_told_what_is_wrong(url, body, status, message):
    response = requests.post(url, json=body)
    assert (response.status_code, message in response.json()["error"]) == (status, True)


def test_it_listens_on_one_loopback_address_only(url):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", int(url.split(":")[2].partition("/")[0])))


def test_it_answers_questions(program, tmp_path):
    model, rows, port = (
        write_transformers(tmp_path, tensors("bert_tiny_after_squad", 0.3)),
        colour_rows(4),
        free_port(),
    )
    with serving([program, "serve", model, "--port", port], port) as address:
        served = requests.post(f"{address}/predict", json={"instances": rows}).json()["predictions"]
        refused = requests.post(f"{address}/predict", json={"instances": [rows[0], {"question": "Why?"}]})
    assert [(found["id"], found["answer"]) for found in served] == [
        (p.id, p.answer) for p in regraft.load(model).predict(rows)
    ]
    assert (refused.status_code, refused.json()["error"][:31]) == (400, "instances[1]: it has no passage")

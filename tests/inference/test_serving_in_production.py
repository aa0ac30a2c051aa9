"""regraft serve under load, with slow and hostile clients, on KServe's routes, and following a registry."""

import base64
import contextlib
import json
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import requests
import uvicorn
import yaml
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient
from support.model_versions import add_version
from support.paths import ROOT
from support.pictures import COLOURS, encoded, speckled
from support.servers import free_port, wait_for
from support.tiny_classifier import write_classifier
from typer.main import get_command

import regraft
from regraft import RegraftError, registry
from regraft.cli import app
from regraft.inference import server
from regraft.inference.serving import service
from regraft.inference.serving.batcher import Batcher
from regraft.registry import overrides
from regraft.settings.inference import ServingOptions
from regraft.tasks.settings import TaskSettings

RED, BLUE, ORANGE = speckled(0, COLOURS["red"]), speckled(0, COLOURS["blue"]), speckled(0, (200, 120, 30))
STALLED = b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\n{"


def body(*images, **parameters):
    instances = [{"b64": base64.b64encode(data).decode()} for data in images]
    return {"instances": instances, "parameters": parameters}


def application(model, max_bytes=1 << 20, **serving):
    return server.application(str(model), TaskSettings(), max_bytes, ServingOptions(**serving))


@pytest.fixture(scope="module")
def client(colour_model):
    return TestClient(application(colour_model, name="colours"))


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_vertexs_parameters_list_and_cut_the_answers(client, colour_model):
    ranked = sorted(regraft.load(colour_model).predict(ORANGE)[0].probabilities.items(), key=lambda x: -x[1])
    (first, top), (second, following), (_, last) = ranked

    def predict(**parameters):
        return client.post("/predict", json=body(ORANGE, **parameters)).json()["predictions"][0]

    assert predict(maxPredictions=2.0)["displayNames"] == [first, second]
    assert predict(confidenceThreshold=(following + last) / 2)["confidences"] == pytest.approx(
        [top, following], abs=1e-5
    )
    unsure = predict(confidenceThreshold=(1 + top) / 2, maxPredictions=3)
    assert (unsure["label"], unsure["displayNames"]) == (None, [])
    assert predict().keys() == {"label", "probability", "unfamiliarity"}
    assert predict(max_predictions=1, confidenceThreshold=0)["displayNames"] == [first]


FORM = {"Content-Type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n' + RED + b"\r\n"


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"json": body(RED, confidenceThreshold=99)}, "wrong value: confidenceThreshold."),
        ({"json": body(RED, confidenceThreshold=True)}, "wrong value: confidenceThreshold."),
        ({"json": body(RED, maxPredictions=1001)}, "wrong value: maxPredictions."),
        ({"json": body(RED, confidenceTreshold=0.5)}, "wrong value: confidenceTreshold."),
        ({"content": RED, "params": {"confidenceThreshold": "nan"}}, "wrong value: confidenceThreshold."),
        ({"files": {"file": RED}, "data": {"topK": "2"}}, "wrong value: topK."),
        ({"json": body(RED) | {"paramters": {}}}, 'and no "paramters"'),
        ({"content": json.dumps(body(RED) | {"\ud800": 1})}, 'and no "\\ud800"'),
        ({"json": body(RED) | {"parameters": [2]}}, '"parameters" is not an object'),
        ({"content": RED, "headers": {"Content-Type": "application/json"}}, "not valid JSON"),
        ({"content": PART + PART[:200], "headers": FORM}, "it is cut off"),
    ],
)
def test_a_faulty_request_gets_no_answer(client, sent, message):
    response = client.post("/predict", **sent)
    assert response.status_code == 400
    assert message in response.json()["error"]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    model = write_classifier(tmp_path_factory.mktemp("texts"))
    return TestClient(application(model)), regraft.load(model)


CURL = "application/x-www-form-urlencoded"
TABLE = "id,text\n1,the red cat\n2,the blue hat\n3,the green car\n"


@pytest.mark.parametrize(
    ("content", "kind", "text"),
    [
        ("[URGENT] the red cat", CURL, None),
        ("[URGENT] the red cat", "text/plain", None),
        ("Hello, red cat,\nthe door is old, and blue", CURL, None),
        ('{"red": "cat"}', "text/plain", None),
        ("red café".encode("cp1252"), "Text/Plain; charset=windows-1252", "red café"),
        ('{"instances": ["red cat"]}', CURL, "red cat"),
        (
            '{"instances": ["red cat"], "parameters": null, "signature_name": ""}',
            "application/json",
            "red cat",
        ),
    ],
)
def test_a_text_is_read_by_its_content_type(texts, content, kind, text):
    client, model = texts
    (row,) = client.post("/predict", content=content, headers={"Content-Type": kind}).json()["predictions"]
    assert row["probability"] == pytest.approx(model.predict(text or content)[0].probability, abs=1e-6)


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ("the red cat", "application/json", "not valid JSON"),
        ('"the red cat"', "application/json", "it is sent as application/json"),
        ('{"instances": ["red", "blue"', "text/plain", "not valid JSON"),
        ('["red", "blue"', CURL, "it looks like JSON"),
        ("'{instances: [red]}'", CURL, "it looks like JSON"),
        ("text=the+red+cat", CURL, "it looks like the fields of a form"),
        ("red cat\nblue hat\n", "text/csv", "it is sent as text/csv"),
        (TABLE, CURL, "it looks like a table"),
        ("text\nred cat\nblue hat", CURL, "it looks like a table"),
    ],
)
def test_what_is_not_one_text_gets_no_label(texts, content, kind, message):
    response = texts[0].post("/predict", content=content, headers={"Content-Type": kind})
    assert response.status_code == 400
    assert message in response.json()["error"]


@pytest.mark.parametrize(("name", "kind"), [("a.csv", "application/octet-stream"), ("a", "text/csv")])
def test_a_forms_file_goes_by_its_type_or_else_its_name(texts, name, kind):
    response = texts[0].post("/predict", files={"file": (name, "red cat\nblue hat", kind)})
    assert response.json()["error"].startswith(f"{name}: it is sent as text/csv")


def test_kserves_routes_answer_for_the_models_name(client):
    assert client.get("/v1/models").json() == {"models": ["colours"]}
    assert client.get("/v1/models/colours").json()["ready"] is True
    answer = client.post("/v1/models/colours:predict", json=body(RED)).json()
    assert (answer["model_name"], answer["predictions"][0]["label"]) == ("colours", "red")
    assert answer["model_version"] == client.get("/health").json()["model_version"]
    assert client.get("/v1/models/other").status_code == 404
    assert client.post("/v1/models/other:predict", json=body(RED)).status_code == 404


@pytest.mark.parametrize(
    ("sent", "labels"),
    [
        ({"content": RED, "headers": {"Content-Type": "image/png"}}, ["red"]),
        ({"content": RED, "headers": {"Content-Type": "application/x-www-form-urlencoded"}}, ["red"]),
        ({"content": json.dumps(body(BLUE)), "headers": {"Content-Type": "text/plain"}}, ["blue"]),
        ({"content": json.dumps(body(BLUE)).encode("utf-16")}, ["blue"]),
        ({"files": [("file", RED), ("file", BLUE)], "data": {"maxPredictions": "1"}}, ["red", "blue"]),
    ],
)
def test_a_plain_file_or_a_form_is_predicted(client, sent, labels):
    assert [row["label"] for row in client.post("/predict", **sent).json()["predictions"]] == labels


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (
            {"content": b"hello"},
            "the body: not an image in a known format; save it as JPEG or PNG. Send JSON",
        ),
        ({"files": [("file", RED), ("file", ("cut.png", RED[:200]))]}, "cut.png: damaged image"),
        ({"content": b"--", "headers": {"Content-Type": "multipart/form-data"}}, "The form cannot be read"),
        ({"files": {"note": (None, "no file")}}, "Send JSON like"),
    ],
)
def test_a_bad_upload_is_named(client, sent, message):
    response = client.post("/predict", **sent)
    assert response.status_code == 400
    assert message in response.json()["error"]


def test_large_images_are_decoded_in_turn_and_hold_up_no_other_request(colour_model):
    scan = encoded(Image.new("1", (5100, 5100)))
    with running(application(colour_model)) as port, ThreadPoolExecutor(1) as pool:
        url = f"http://127.0.0.1:{port}"
        large = pool.submit(requests.post, f"{url}/predict", json=body(*[scan] * 6))
        until(lambda: samples(requests.get(f"{url}/metrics").text)["regraft_requests_in_progress",])
        assert requests.post(f"{url}/predict", data=RED).ok
        assert not large.done()
        assert len(large.result().json()["predictions"]) == 6


def test_metrics_count_requests_abstentions_and_unfamiliar_inputs(colour_model):
    threshold = regraft.load(colour_model).predict(ORANGE)[0].probability + 1e-4
    client = TestClient(application(colour_model, threshold=threshold, max_batch_size=2))
    version = client.post("/predict", json=body(RED, ORANGE, BLUE)).headers["X-Model-Version"]
    client.post("/predict", json={})
    found = samples(client.get("/metrics").text)
    assert (found["regraft_requests_total", "200"], found["regraft_requests_total", "400"]) == (1, 1)
    assert (found["regraft_predictions_total", version], found["regraft_abstentions_total", version]) == (
        3,
        1,
    )
    assert (found["regraft_unfamiliar_total", version], found["regraft_model_info", version]) == (1, 1)
    assert (found["regraft_batch_size_count",], found["regraft_batch_size_sum",]) == (2, 3)


def test_what_arrives_during_a_batch_forms_the_next_and_only_the_request_at_fault_fails():
    sizes, started, gate = [], threading.Event(), threading.Event()

    def halve(numbers):
        started.set()
        gate.wait(10)
        return [1 / number for number in numbers]

    old, new, batcher = (
        SimpleNamespace(infer=halve),
        SimpleNamespace(infer=lambda x: x),
        Batcher(4, sizes.append),
    )
    first = batcher.submit(old, [1])
    started.wait(10)
    waiting = [batcher.submit(*piece) for piece in ((old, [2, 4]), (old, [0]), (old, [5, 8]), (new, [9]))]
    gate.set()
    assert [future.exception() is None and future.result() for future in (first, *waiting)] == [
        [1], [0.5, 0.25], False, [0.2, 0.125], [9],
    ]  # fmt: skip
    assert sizes == [1, 3, 2, 1]


@contextlib.contextmanager
def running(routes):
    port = free_port()
    config = uvicorn.Config(routes, port=port, http=server._ClosingSilentConnections, log_config=None)
    (thread := threading.Thread(target=(web := uvicorn.Server(config)).run)).start()
    try:
        until(lambda: web.started)
        yield port
    finally:
        web.should_exit = True
        thread.join()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_following_a_registry_drops_no_request_and_outlives_a_damaged_version(colour_model, tmp_path, capsys):
    add_version(colour_model, models := tmp_path / "models")
    answers, stop = [], threading.Event()
    with running(application(models, follow=True, poll_seconds=0.05)) as port, ThreadPoolExecutor(4) as pool:
        url = f"http://127.0.0.1:{port}"

        def keep_asking():
            with requests.Session() as session:
                while not stop.wait(0.02):
                    answer = session.post(f"{url}/predict", json=body(RED)).json()
                    answers.append((answer["model_version"], answer["predictions"][0]["label"]))

        def serves(version):
            until(
                lambda: (
                    any(client.done() for client in clients) or (answers[-1:] and answers[-1][0] == version)
                )
            )

        clients = [pool.submit(keep_asking) for _ in range(4)]
        try:
            serves("1")
            add_version(colour_model, models, str.upper)
            serves("2")
            overrides.roll_back(registry.named(str(models)))
            serves("1")
            (models / "versions/2/model/model.keras").write_bytes(b"")
            registry.named(str(models)).record(
                lambda log: log.entries[-1].model_copy(update={"outcome": "overridden", "current": 2})
            )
            until(lambda: samples(requests.get(f"{url}/metrics").text)["regraft_reload_failures_total",] >= 2)
            assert requests.get(f"{url}/health").json()["model_version"] == "1"
        finally:
            stop.set()
    assert [client.exception() for client in clients] == [None] * 4
    assert set(answers) == {("1", "red"), ("2", "RED")}
    assert (
        capsys.readouterr().err.count("Warning: still serving version 1. The model of version 2 is damaged")
        == 1
    )


def test_only_a_registry_can_be_followed(colour_model):
    with pytest.raises(RegraftError, match="is not a registry"):
        application(colour_model, follow=True)


def test_stalled_and_silent_clients_are_cut_off_and_held_bytes_are_bounded(colour_model, monkeypatch):
    monkeypatch.setattr(service, "_STALLED_SECONDS", 2)
    monkeypatch.setattr(server, "_IDLE_SECONDS", 1)
    size = len(RED) + 1
    with running(application(colour_model, max_bytes=size)) as port, contextlib.ExitStack() as stack:
        silent, *uploads = (
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)) for _ in range(33)
        )
        for upload in uploads:
            upload.sendall(STALLED.replace(b"1000", b"99999") + bytes(size - 1))
        until(lambda: requests.post(f"http://127.0.0.1:{port}/predict", data=RED).status_code == 503)
        assert {upload.recv(12) for upload in uploads} <= {b"HTTP/1.1 408", b"HTTP/1.1 503"}
        assert silent.recv(1) == b""
        assert requests.post(f"http://127.0.0.1:{port}/predict", data=RED).status_code == 200


@pytest.mark.slow
def test_a_real_server_keeps_its_health_and_a_clean_log_and_stops_when_told(colour_model, program):
    port = free_port()
    command = [program, "serve", colour_model, "--port", str(port)]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(process.kill)
        wait_for(port, process)
        assert requests.get(url := f"http://127.0.0.1:{port}/health").ok
        hanging_up, stalled, *_ = (
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(300)
        )
        for connection in (hanging_up, stalled):
            connection.sendall(STALLED)
        hanging_up.close()
        assert requests.get(url).ok
        assert requests.post(f"http://127.0.0.1:{port}/predict", data=RED).ok
        process.send_signal(signal.SIGTERM)
        assert stalled.recv(12) == b"HTTP/1.1 408"
        assert process.communicate(timeout=30)[1] == f"Serving {colour_model} at http://127.0.0.1:{port}\n"


def test_the_kserve_example_gives_serve_only_flags_that_it_has():
    example = yaml.safe_load((ROOT / "deploy/examples/kserve.yaml").read_text())
    (container,) = example["spec"]["predictor"]["containers"]
    assert container["command"] == ["regraft", "serve"]
    given = get_command(app).commands["serve"].make_context("serve", list(container["args"])).params
    assert (given["name"], given["port"]) == (
        example["metadata"]["name"],
        container["ports"][0]["containerPort"],
    )
    assert container["readinessProbe"]["httpGet"]["path"] == f"/v1/models/{given['name']}"

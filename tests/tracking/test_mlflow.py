"""--mlflow, against a real server."""

import socket
import sys

import pandas
import pytest
from support.release_files import command, read_json
from support.servers import QuietHandler, Site, free_port, mlflow_server
from support.tiny_texts import write_encoder, write_texts
from support.toy_weeks import Weeks

import regraft
from regraft import RegraftError, progress, tracking


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as address:
        yield address


@pytest.fixture
def client(uri, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return mlflow.MlflowClient(uri)


@pytest.fixture
def notes():
    with progress.redirect_events(lambda event: said.append(event.text)):
        yield (said := [])


@pytest.mark.slow
def test_a_run_is_recorded_in_the_plugins_run_and_its_model_loads(uri, client, cli, tmp_path, monkeypatch):
    import mlflow.pyfunc

    named = client.create_run(client.create_experiment("kubeflow's")).info
    monkeypatch.setenv("MLFLOW_RUN_ID", named.run_id)
    data, out = write_texts(tmp_path / "a.csv", 60), tmp_path / "out"
    flags = "--model", write_encoder(tmp_path / "bert"), "--epochs", 2, "--split", "60/20/20", "--mlflow", uri
    done = cli("run", data, "--out", out, *flags)
    assert f"MLflow: run {named.run_id}" in done.stderr, done.stderr
    (run,) = client.search_runs([named.experiment_id])
    assert (run.data.params["fine_tune.epochs"], run.data.params["model.task"]) == ("2", "text")
    assert run.data.metrics["accuracy"] == read_json(out / "metrics.json")["accuracy"]
    curve = sorted(
        (one.step, one.value) for one in client.get_metric_history(named.run_id, "validation_loss")
    )
    assert curve == [
        (one["epoch"], one["validation"]["loss"]) for one in read_json(out / "model/model.json")["history"]
    ]
    assert {one.path for one in client.list_artifacts(named.run_id)} == {
        "leaderboard.csv",
        "metrics.json",
        "report.html",
    }
    model = mlflow.pyfunc.load_model(f"runs:/{named.run_id}/model")
    texts = ["a red hat", "a green cup"]
    expected = [one.probability for one in regraft.load(out).predict(texts)]
    for given in (texts, {"text": texts}, pandas.DataFrame({"text": texts}, index=[5, 7])):
        assert model.predict(given)["probability"].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_the_alias_follows_the_registry_also_past_an_outage(uri, client, tmp_path, monkeypatch, notes):
    def champion():
        return client.get_model_version_by_alias("signs", "champion").tags["regraft.version"]

    weeks = Weeks(tmp_path, monkeypatch, tmp_path / "signs")
    assert weeks.run(1, mlflow=f"http://127.0.0.1:{free_port()}")["outcome"] == "promoted"
    assert any("was not brought up to date. It does not answer" in note for note in notes)
    assert (weeks.run(30, mlflow=uri)["outcome"], champion()) == ("refused", "1")
    assert (weeks.run(0, mlflow=uri)["outcome"], champion()) == ("promoted", "3")
    command("models", "rollback", weeks.models)
    assert champion() == "1"
    # As in a cloud, where the step runs twice.
    verdict = tracking.Verdict.read(str(weeks.out))
    tracking.follow(weeks.registry, uri, weeks.registry.history().added[3].by, "", verdict)
    runs = client.search_runs([client.get_experiment_by_name("regraft").experiment_id])
    assert sorted(run.data.tags["regraft.verdict"] for run in runs) == ["promoted", "promoted", "refused"]
    assert len(client.search_model_versions("name = 'signs'")) == 3

    (tmp_path / "other").mkdir()
    Weeks(tmp_path / "other", monkeypatch, tmp_path / "other/signs").run(mlflow=uri)
    assert champion() == "1"
    assert len(client.search_registered_models("name LIKE 'signs%'")) == 2


class _FailingButForItsHealth(QuietHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/health" else 500)
        self.end_headers()

    do_POST = do_GET


@pytest.mark.slow
def test_a_tracker_that_fails_or_never_answers_only_warns(tmp_path, monkeypatch, notes):
    weeks = Weeks(tmp_path, monkeypatch)
    with Site(_FailingButForItsHealth) as failing, socket.create_server(("127.0.0.1", 0)) as silent:
        for seed, address in enumerate((failing.url, f"http://127.0.0.1:{silent.getsockname()[1]}")):
            assert weeks.run(seed=seed, mlflow=address)["outcome"] == "promoted"
            assert any(note.startswith(f"Warning: MLflow at {address}") for note in notes)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("localhost:5000", "like http://localhost:5000"),
        ("https://me:hunter2@tracker", "MLFLOW_TRACKING_TOKEN"),
    ],
)
def test_an_address_that_is_none_or_has_a_password_is_refused(given, message):
    with pytest.raises(RegraftError, match=message) as raised:
        regraft.Settings(mlflow=given)
    assert "hunter2" not in str(raised.value)


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(RegraftError, match=r"pip install 'regraft\[mlflow\]'"):
        tracking.refuse_if_not_installed()

import subprocess
import sys

import pytest
from support.pictures import write_files

from regraft import RegraftError, Settings, run
from regraft.settings.file import read_settings_file
from regraft.steps._context import read_settings
from regraft.tasks.settings import TaskSettings


def test_whole_floats_from_kfp_are_accepted_and_zero_means_unset():
    options = read_settings(TaskSettings, epochs=20.0, batch_size=0, weight_decay=0.0)
    assert repr(options.epochs) == "20"
    assert options.batch_size is None
    assert options.weight_decay == 0
    assert read_settings(TaskSettings, weight_decay=-2.0).weight_decay is None


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"epochs": 2.5}, r"epochs \(--epochs\) is 2.5"),
        ({"epochs": 0}, "greater than 0"),
        ({"epochs": True}, "must be a number"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"seed": 2**60}, "less than"),
        ({"learning_rte": 1}, "Did you mean learning_rate"),
        ({"split": "80/20"}, "three percentages"),
        ({"split": "90/10/0"}, "needs all three"),
        ({"shards": 2, "records_per_shard": 5}, "only one"),
        ({"epochs": -1, "mode": "tune"}, r"(?s)epochs.*mode"),
    ],
)
def test_a_wrong_setting_is_explained(values, message):
    with pytest.raises(RegraftError, match=message):
        Settings(**values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_a_settings_file_is_read_however_it_was_saved(tmp_path, encoding):
    text = "data: café\r\nout:\xa0007\r\nlearning-rate:\t3e-5\r\nclass_weights: yes\r\nepochs:\r\n"
    (tmp_path / "s.yaml").write_bytes(text.encode(encoding))
    expected = Settings(data="café", out="007", learning_rate=0.00003, class_weights=True)
    assert Settings(**read_settings_file(str(tmp_path / "s.yaml"))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epochs: 1\nepochs: 2", "line 2: epochs is set twice"),
        ("seed: 1\nepochs: [1, 2]", "line 2: epochs holds a list"),
        ("seed: 1\n  epochs: 2", "line 2 is not valid YAML"),
        ("seed: 1\x01", "not valid YAML: it is not text"),
        ("epochs = 2", "not a list of settings"),
        ("format_version: 2", "later Regraft"),
        ("cloud:\n  - region: us-central1", "line 2: cloud holds settings"),
        ("cloud:\n  gpu-image: a\n  gpu_image: b", "gpu_image is set twice"),
        ("cloud: &all\n  steps: *all", "cloud holds settings"),
    ],
)
def test_a_wrong_settings_file_names_the_line(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(RegraftError, match=message):
        read_settings_file(str(tmp_path / "s.yaml"))


def test_kubernetes_names_in_a_settings_file_keep_their_hyphens(tmp_path):
    (tmp_path / "s.yaml").write_text(
        """
        cloud:
          kubeflow-version: 2.10
          pull-secrets: [my-registry, 007]
          store_secret_keys:
            - access-key
            - secret-key
          volumes: {team-photos: /data}
          labels: {cost-centre: 12}
          steps:
            fine-tune:
              node-selector: {cloud.google.com/gke-spot: true}
              tolerations: [{key: gpu-pool, operator: Exists}]
        """
    )
    cloud = Settings(**read_settings_file(str(tmp_path / "s.yaml"))).cloud
    assert cloud.kubeflow_version == "2.10"
    assert cloud.pull_secrets == ["my-registry", "007"]
    assert cloud.store_secret_keys == ("access-key", "secret-key")
    assert (cloud.volumes, cloud.labels) == ({"team-photos": "/data"}, {"cost-centre": "12"})
    assert cloud.steps["fine_tune"].node_selector == {"cloud.google.com/gke-spot": "true"}
    assert [toleration.key for toleration in cloud.steps["fine_tune"].tolerations] == ["gpu-pool"]


def test_one_pull_secret_needs_no_list():
    assert Settings(cloud={"pull_secrets": "my-registry"}).cloud.pull_secrets == ["my-registry"]


def test_a_flag_overrides_the_file(cli, tmp_path):
    (tmp_path / "s.yaml").write_text("epochs: 5\nseed: -4\n")
    done = cli("run", "x", "--out", tmp_path, "--config", tmp_path / "s.yaml", "--epochs", "0", "--seed", "1")
    assert done.stderr == "error: epochs (--epochs) is 0, but should be greater than 0.\n"
    assert done.returncode == 1


@pytest.mark.parametrize("arguments", [["run"], ["run", "x", "--out", "y", "--epochs", "2.5"], ["train"]])
def test_wrong_usage_exits_with_2(cli, arguments):
    assert cli(*arguments).returncode == 2


@pytest.mark.parametrize("mine", ["report.html", "model/model.keras", "null_odds.json", "work/notes.txt"])
def test_a_run_refuses_at_once_to_replace_the_users_files(photos, tmp_path, mine):
    with pytest.raises(RegraftError, match="Regraft did not write"):
        run(Settings(data=photos, out=write_files(tmp_path, {mine: b"mine"})))


@pytest.mark.parametrize("command", ["run", "predict", "count"])
def test_help_has_an_example_and_loads_no_heavy_library(program, command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", program, command, "--help"], capture_output=True, text=True
    )
    assert f"Example: regraft {command}" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"tensorflow", "apache_beam", "kfp", "sklearn", "numpy", "matplotlib"}


def test_runs_help_lists_the_common_options_first_and_names_the_default_models(cli):
    common, tasks, training, *_ = cli("run", "--help").stdout.split("\nOptions:")[1].split("\n\n")
    assert all(flag in common for flag in ("--out", "--model", "--epochs", "--preset", "--registry"))
    assert "--raw-dtype" not in common
    assert "facebook/dinov2-small" in tasks
    assert "--learning-rate" in training


def test_no_commands_description_is_cut_short(cli):
    listed = " ".join(cli("--help").stdout.partition("Commands:")[2].split())
    assert "Trains nothing." in listed
    assert "..." not in listed

"""The functions of the package, with data frames and in a notebook."""

import os
import shutil
import subprocess
import sys
import time

import nbformat
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from PIL import Image
from support.paths import ROOT
from support.registries import add
from support.release_files import unpack
from support.tiny_texts import labelled, write_encoder, write_texts

import regraft

NOTEBOOK = ROOT / "examples/tickets.ipynb"
COLUMNS = {"text": [text for text, _ in labelled(30)], "label": [label for _, (label,) in labelled(30)]}


def dataset(columns):
    """A selection of its rows, with the labels as numbers."""
    import datasets

    doubled = {name: cells * 2 for name, cells in columns.items()}
    return datasets.Dataset.from_dict(doubled).class_encode_column("label").select(range(30))


def polars(columns):
    import polars

    return polars.DataFrame(columns)


FRAMES = {
    "pandas": lambda columns: pd.DataFrame(columns, index=range(100, 40, -2)).astype({"label": "category"}),
    "arrow": pa.table,
    "polars": polars,
    "dataset": dataset,
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release"), "0.2")


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_is_read_as_a_table_is_and_gets_answers_of_its_own_kind(kind, released):
    frame = FRAMES[kind](COLUMNS)
    found = regraft.check(frame, model=released / "texts/out/model")
    totals = pd.DataFrame(found.counts).sum(axis=1).to_dict()
    assert (found.problems, totals) == ([], {"blue": 10, "green": 10, "red": 10})
    model = regraft.load(released / "texts/out")
    answers = model.predict(frame)
    assert type(answers) is type(frame)
    key = "labels" if model.card.multi_label else "label"
    listed = [getattr(one, key) for one in model.predict(COLUMNS["text"])]
    assert (
        pa.table(answers.with_format("arrow")[:] if kind == "dataset" else answers)[key].to_pylist() == listed
    )


def test_a_frame_may_name_images_from_the_current_folder_or_hold_them(photos, monkeypatch):
    monkeypatch.chdir(photos)
    paths = [path.relative_to(photos) for path in sorted(photos.glob("*/*.png"))[::3]]
    for images in (paths, list(map(Image.open, paths))):
        frame = pd.DataFrame({"image": images, "label": [path.parent.name for path in paths]})
        found = regraft.check(frame).as_json()
        assert (found["written"], found["labels"]) == (30, ["blue", "green", "red"])


def test_settings_keep_a_frame_as_it_was_and_an_equal_one_has_the_same_path():
    frame = pd.DataFrame(COLUMNS)
    before = regraft.Settings(data=frame).data
    frame.loc[0, "text"] = "another"
    assert regraft.Settings(data=pd.DataFrame(COLUMNS)).data == before != regraft.Settings(data=frame).data
    assert pd.read_parquet(before)["text"].tolist() == COLUMNS["text"]


def test_a_flag_that_the_command_lacks_is_refused(released):
    with pytest.raises(regraft.RegraftError, match="epochs has no use here"):
        regraft.evaluate(released / "texts/out", pd.DataFrame(COLUMNS), epochs=2)


@pytest.mark.slow
def test_without_pandas_a_model_predicts_and_tensorflow_shows_no_banner(released, tmp_path):
    (tmp_path / "pandas.py").write_text("raise ImportError")
    script = (
        "import regraft, pyarrow\n"
        f"model = regraft.load({str(released / 'texts/out')!r})\n"
        "print(model.predict(pyarrow.table({'text': ['a red hat']})).num_rows)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=environment, cwd=tmp_path
    )
    assert (done.stdout, done.stderr) == ("1\n", "")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder in which a tiny checkpoint lies under the default model's name."""
    (tmp_path / "sentence-transformers").mkdir()
    write_encoder(tmp_path / "sentence-transformers/all-MiniLM-L6-v2")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    return tmp_path


@pytest.mark.slow
def test_the_example_notebook_runs_with_progress_and_results_and_without_banners(project, capfd):
    notebook = nbformat.read(NOTEBOOK, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    NotebookClient(notebook, resources={"metadata": {"path": project}}).execute()
    outputs = [output for cell in cells for output in cell.outputs]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    # Under pytest, the kernel leaves what libraries write to the file descriptor.
    assert "oneDNN" not in capfd.readouterr().err
    assert "extract_features" in "".join(output.get("text", "") for output in outputs)
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert all(part in shown for part in ("Nothing here would stop", "(chosen)", "<iframe", "</mark>"))


@pytest.mark.slow
def test_an_interrupted_cell_leaves_nothing_running(project):
    write_texts(project / "texts.csv", 60)
    manager, client = start_new_kernel(cwd=str(project))
    try:
        client.execute("import regraft; regraft.run('texts.csv', out='out')")
        while "<progress" not in str(client.get_iopub_msg(timeout=120)["content"].get("data")):
            pass
        started = psutil.Process(manager.provisioner.pid).children(recursive=True)
        assert started
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        time.sleep(1)
        assert [one for one in started if one.is_running() and one.status() != psutil.STATUS_ZOMBIE] == []
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_load_takes_an_earlier_version_of_a_registry(released, tmp_path):
    models = shutil.copytree(released / "registry", tmp_path / "models")
    first = regraft.load(models).card
    add(str(models))
    assert regraft.load(models, version=1).card == first
    with pytest.raises(regraft.RegraftError, match=r"has no version 9\. It has: 1, 2"):
        regraft.load(models, version=9)

"""regraft extract, the function for tf.data, and the examples in the docs."""

import io
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support.doc_examples import first_example

import regraft
from regraft.cli import app
from regraft.steps.extract import export_features
from regraft.tasks.settings import ExtractOptions


@pytest.fixture(scope="module")
def features(backbones):
    return regraft.feature_extractor(f"{backbones['dinov2']}-source")


@pytest.mark.slow
def test_the_command_and_the_function_agree_row_by_row(photos, backbones, features, tmp_path, capfd):
    arguments = ["extract", str(photos), "--model", f"{backbones['dinov2']}-source", "--out", str(tmp_path)]
    app(arguments, standalone_mode=False)
    assert capfd.readouterr().err.splitlines()[0].startswith("90 rows = 90 written")
    saved = np.load(tmp_path / "features.npz")
    assert [name.split("/")[0] for name in saved["ids"]] == saved["label_names"][saved["labels"]].tolist()
    files = tf.data.Dataset.from_tensor_slices([str(photos / name) for name in saved["ids"]])
    ours = np.concatenate(list(files.map(tf.io.read_file).batch(32).map(features)))
    np.testing.assert_allclose(saved["features"], ours, atol=0.01)

    schema = {"id": tf.io.FixedLenFeature((), tf.string), "vector": tf.io.FixedLenFeature(32, tf.float32)}
    first = next(iter(tf.data.TFRecordDataset(list(map(str, tmp_path.glob("test-*"))))))
    row = tf.io.parse_single_example(first, schema)
    (index,) = np.flatnonzero(saved["ids"] == row["id"].numpy().decode())
    assert saved["splits"][index] == "test"
    assert saved["features"][index].tolist() == row["vector"].numpy().tolist()


@pytest.mark.slow
def test_unlabelled_folders_and_records_are_data_too(photos, records, backbones, tmp_path):
    for data, count, names in ((photos / "red", 30, ["unlabelled"]), (records, 90, ["blue", "green", "red"])):
        export_features(str(data), str(tmp_path), ExtractOptions(model=backbones["vit"]))
        saved = np.load(tmp_path / "features.npz")
        assert saved["features"].shape == (count, 32)
        assert saved["label_names"].tolist() == names


@pytest.mark.slow
def test_bytes_and_pixels_alone_and_in_batches_give_the_same_features(photos, features):
    data = (photos / "red/000.png").read_bytes()
    pixels = np.asarray(Image.open(io.BytesIO(data)))
    expected = features(data).numpy()
    for image in (data, pixels, pixels.astype("float32")):
        rows = tf.data.Dataset.from_tensors((image, 7)).repeat(2)
        for mapped in (rows.map(features).batch(2), rows.batch(2).map(features)):
            assert mapped.element_spec[0].shape.as_list() == [None, 32]
            ((vectors, labels),) = mapped
            np.testing.assert_allclose(vectors, [expected] * 2, atol=0.05)
            assert labels.numpy().tolist() == [7, 7]
    assert np.abs(features((photos / "blue/000.png").read_bytes()) - expected).max() > 0.5


@pytest.fixture
def script(photos, backbones, tmp_path, monkeypatch):
    """A path for an example, in a working folder that has the two folders that the examples name."""
    shutil.copytree(photos, tmp_path / "photos")
    shutil.copytree(f"{backbones['dinov2']}-source", tmp_path / "facebook/dinov2-small")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "example.py"


def test_the_svm_example_runs(script, capsys):
    script.write_text(first_example("images.md"))
    runpy.run_path(str(script))
    assert capsys.readouterr().out.splitlines()[-1] == "accuracy 1.000"


def test_the_own_pipeline_example_compiles(script):
    script.write_text(first_example("pipelines.md").partition("local.init(")[0])
    tasks = runpy.run_path(str(script))["mine"].pipeline_spec.root.dag.tasks
    assert sorted(tasks) == ["count-records", "preprocess", "strip-head", "train"]


@pytest.mark.sweep
def test_the_own_pipeline_example_runs(script):
    script.write_text(first_example("pipelines.md"))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (
        done.stdout.splitlines()[-1] == "90 examples for a dinov2 without classifier.bias, classifier.weight"
    )

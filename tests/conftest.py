import functools
import gc
import inspect
import os
import random
import re
import runpy
import subprocess
import sys
import traceback
import uuid
from pathlib import Path

import pytest
from hypothesis import settings
from support.servers import S3_KEYS, minio_server, storage_emulator

pytest_plugins = ["support.quicker_beam", "support.text_families"]
# These start first, so that both processes finish together.
SLOWEST = ("test_pipeline.py", "test_tasks.py", "test_retraining.py", "test_training.py")
GUARD = Path(__file__).parent / "support/guard"
os.environ["NO_GCE_CHECK"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["PYTHONPATH"] = os.pathsep.join([str(GUARD), str(Path(__file__).parent)])
# Until a test starts the emulator, a gs:// path leads to a closed port.
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:9"
# So does an s3:// path, and no test sees the AWS account of whoever runs it.
for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
os.environ |= S3_KEYS | {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull)
# Each of two test processes has one core, and a library's idle threads spin. Set before NumPy is imported.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), "1")
# Collecting TensorFlow's million objects again and again takes much of the tests' time.
gc.set_threshold(50_000)
# kfp calls inspect.stack() for a caller's name, which would look up the source of all pytest's frames.
inspect.stack = functools.partial(inspect.stack, context=0)
inspect.modulesbyfile |= dict.fromkeys(("<string>", "<frozen runpy>"), "__main__")
_guard = runpy.run_path(str(GUARD / "sitecustomize.py"))

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, help="run only this many of the selected tests")
    parser.addoption("--half", action="store_true", help="run only every other file of the selected tests")
    parser.addoption("--sample-seed", default="", help="chooses the sample")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.name not in SLOWEST)
    gc.freeze()
    if config.getoption("--half"):  # by file, as a file's tests share slow fixtures
        first = random.Random(config.getoption("--sample-seed")).randrange(2)
        files = set(sorted({item.path for item in items})[first::2])
        items[:] = [item for item in items if item.path in files]
    if (size := config.getoption("--sample")) and size < len(items):
        chosen = set(random.Random(config.getoption("--sample-seed")).sample(items, size))
        items[:] = [item for item in items if item in chosen]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A mirror of the Hub may name a commit and then fail to list it, which says nothing of our code."""
    try:
        return (yield)
    except Exception as error:
        causes = "".join(traceback.format_exception(error)) if "hub" in item.fixturenames else ""
        if unlisted := re.search(r"404 Not Found' for url '(\S+/tree/[0-9a-f]{40})", causes):
            pytest.skip(f"the Hub does not serve a commit that it has just named: {unlisted[1]}")
        raise


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    # The Hub's downloads stay where they are, which would otherwise follow XDG_CACHE_HOME.
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    os.environ.setdefault("HF_HOME", f"{cache}/huggingface")
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def emulator():
    with storage_emulator() as address:
        os.environ["STORAGE_EMULATOR_HOST"] = address
        yield address


@pytest.fixture
def bucket(emulator):
    """An empty folder in a bucket."""
    return f"gs://shared/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def minio():
    with minio_server() as address:
        os.environ["AWS_ENDPOINT_URL"] = address
        yield address


@pytest.fixture
def s3_bucket(minio):
    """An empty folder in a bucket on MinIO."""
    return f"s3://shared/{uuid.uuid4().hex}"


@pytest.fixture
def upload(bucket):
    from regraft import storage

    def run(folder, name):
        for entry in storage.walk(str(folder)):
            storage.write_bytes(f"{bucket}/{name}/{entry.name}", (folder / entry.name).read_bytes())

    return run


@pytest.fixture
def guard():
    return _guard


@pytest.fixture
def hub(monkeypatch):
    if not os.environ.get("REGRAFT_TEST_HUB"):
        pytest.skip("set REGRAFT_TEST_HUB=1 to run the tests that download models (1.3 GB)")
    monkeypatch.setenv(_guard["HUB_VARIABLE"], "1")


@pytest.fixture
def real_data():
    if not os.environ.get("REGRAFT_TEST_DATA"):
        pytest.skip("set REGRAFT_TEST_DATA to a folder with the real data sets")
    return Path(os.environ["REGRAFT_TEST_DATA"])


@pytest.fixture(scope="session")
def program():
    return str(Path(sys.executable).with_name("regraft"))


@pytest.fixture(scope="session")
def cli(program):
    def run(*arguments, **options):
        return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="session")
def ingest():
    from support.task_parts import IMAGES

    from regraft.tasks.images.data.sources import list_images
    from regraft.tasks.settings import TaskSettings

    def run(data, out, for_training=False, **options):
        options = TaskSettings(**options)
        return IMAGES.preprocess(list_images(str(data), options=options), str(out), options, for_training)

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    from support.pictures import write_classes

    return write_classes(tmp_path_factory.mktemp("photos"), {"red": 30, "green": 30, "blue": 30})


@pytest.fixture(scope="session")
def records(photos, ingest, tmp_path_factory):
    out = tmp_path_factory.mktemp("records")
    ingest(photos, out, split="60/20/20", shards=2)
    return str(out)


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    from support.tiny_models import write_checkpoint

    from regraft.checkpoints.strip import strip_head

    root = tmp_path_factory.mktemp("backbones")
    for family in ("dinov2", "vit", "resnet"):
        strip_head(str(write_checkpoint(root / f"{family}-source", family)), str(root / family))
    return {family: str(root / family) for family in ("dinov2", "vit", "resnet")}


@pytest.fixture(scope="session")
def one_layer_backbone(tmp_path_factory):
    """It tells colours apart, and is built and traced ten times as fast as a transformer."""
    import keras

    from regraft.checkpoints.strip import strip_head

    root = tmp_path_factory.mktemp("dense")
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAvgPool2D(), keras.layers.Dense(16, "tanh")]
    keras.Sequential([keras.Input((8, 8, 3)), *hidden, keras.layers.Dense(5)]).save(root / "m.keras")
    strip_head(str(root / "m.keras"), str(root / "backbone"))
    return str(root / "backbone")


@pytest.fixture(scope="session")
def colour_model(ingest, one_layer_backbone, tmp_path_factory):
    """Tells red, green and blue apart, and was validated on about 120 images of them."""
    from support.pictures import write_classes
    from support.task_parts import extract_features

    from regraft.classification.extraction import Extraction
    from regraft.settings import ClassifierOptions
    from regraft.tasks.images.features import fit_classifier

    root = tmp_path_factory.mktemp("colours")
    records, features, model = (str(root / name) for name in ("records", "features", "model"))
    ingest(write_classes(root / "photos", {"red": 100, "green": 100, "blue": 100}), records, split="50/40/10")
    extract_features(Extraction(records, one_layer_backbone, features))
    fit_classifier(features, one_layer_backbone, model, ClassifierOptions(), saved_model=False)
    return model

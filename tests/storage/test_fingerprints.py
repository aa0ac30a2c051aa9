"""The code fingerprint, which keeps caches from outliving the code that filled them."""

import ast
import importlib.metadata
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.feature_tables import embed_and_store
from support.paths import ROOT
from support.tiny_bert import tensors, write_transformers

import regraft
from regraft.inference.load import model_folder
from regraft.storage import fingerprints
from regraft.tasks.settings import TaskSettings

# The libraries that are not in the fingerprint, by the reason. An extra's never are: check_changes and
# promote compare fingerprints, and may run in images with different extras.
LEFT_OUT = {
    "it only moves or locks files, whose content is hashed": "filelock google-cloud-storage huggingface-hub "
    "httpx2 requests urllib3 google-auth google-api-core boto3 botocore s3transfer",
    "a standard fixes its result": "google-crc32c",
    "it starts or schedules steps": "cronsim docker google-cloud-aiplatform google-cloud-pipeline-components "
    "kfp-server-api tzdata distributed",
    "it reads settings, whose values are in the key": "pyyaml typer",
    "it sizes thread pools, as the machine's cores do": "loky threadpoolctl",
    "it shows progress": "ipython rich tensorboard",
    "it serves a model, and nothing of that is cached": "prometheus-client python-multipart "
    "starlette uvicorn",
}
# Many distributions share the package `google`.
GOOGLE = {
    "google.api_core": "google-api-core",
    "google.auth": "google-auth",
    "google.cloud.aiplatform": "google-cloud-aiplatform",
    "google.cloud.storage": "google-cloud-storage",
    "google.protobuf": "protobuf",
}


@pytest.fixture
def package(tmp_path):
    """A copy of the library, with one more module deep in a folder."""
    source = Path(regraft.__file__).parent
    copy = shutil.copytree(source, tmp_path / "regraft", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "records/a/b").mkdir(parents=True)
    (copy / "records/a/b/deep.py").write_text("")
    return copy


def fingerprint(package):
    """Returns the hashes of two named folders and of the whole library, from a process that runs the copy."""
    code = (
        "from regraft.storage.fingerprints import of_code; print(of_code('training', 'records'), of_code())"
    )
    return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=package.parent, text=True).split()


def edit(path):
    with path.open("a") as file:
        file.write("# edited\n")


@pytest.mark.parametrize(
    "name", ["training/loop.py", "records/a/b/deep.py", "records/new.py", "records/a.html"]
)
def test_a_change_to_any_module_in_a_named_folder_changes_the_fingerprint(package, name):
    before, _ = fingerprint(package)
    edit(package / name)
    after, _ = fingerprint(package)
    assert after != before


def test_a_change_elsewhere_changes_only_the_whole_librarys_fingerprint(package):
    folders_before, library_before = fingerprint(package)
    edit(package / "errors.py")
    folders_after, library_after = fingerprint(package)
    assert folders_after == folders_before
    assert library_after != library_before


def test_a_missing_folder_is_an_error():
    with pytest.raises(FileNotFoundError, match="no_such_folder holds no source files"):
        fingerprints.of_code("records", "no_such_folder")


def normalised(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def imported_modules():
    for path in (
        path for top in ("regraft", "components", "pipelines") for path in (ROOT / top).rglob("*.py")
    ):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_library_that_is_required_or_imported_is_in_the_fingerprint_or_has_a_reason():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    used = {"regraft", *map(normalised, project["dependencies"])}
    extras = {
        normalised(name) for extra in project["optional-dependencies"].values() for name in extra
    } - used
    renamed = {
        "PIL": "pillow",
        "sklearn": "scikit-learn",
        "yaml": "pyyaml",
        "pydantic_core": "pydantic",
    } | GOOGLE
    for module in set(imported_modules()):
        if (top := module.partition(".")[0]) not in sys.stdlib_module_names:
            used.add(next((renamed[start] for start in renamed if module.startswith(start)), normalised(top)))
    left_out = set(" ".join(LEFT_OUT.values()).split())
    assert left_out <= used
    assert fingerprints.versions().keys() - {"python"} == used - left_out - extras


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Returns a function that makes another version of a library the installed one."""

    def forget():
        fingerprints.of_code.cache_clear()
        fingerprints._version_of.cache_clear()

    def install(name):
        (folder := tmp_path / name / f"{name.replace('-', '_')}-99.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 99\n")
        monkeypatch.syspath_prepend(folder.parent)
        assert importlib.metadata.version(name) == "99"
        forget()

    yield install
    forget()


def test_an_imported_model_is_made_again_after_an_upgrade(upgrade, tmp_path):
    checkpoint = write_transformers(tmp_path / "bert", tensors("bert_tiny_after_squad"))
    before = model_folder(checkpoint, TaskSettings())
    assert model_folder(checkpoint, TaskSettings()) == before
    upgrade("safetensors")
    assert model_folder(checkpoint, TaskSettings()) != before


def test_cached_features_are_computed_again_after_an_upgrade(upgrade, records, one_layer_backbone, tmp_path):
    from regraft.backbones.vision import identify
    from regraft.records.manifest import Manifest
    from regraft.storage.feature_cache import FeatureCache
    from regraft.tasks.images.data.records import FORMAT
    from regraft.tasks.images.network.classifier import Network
    from regraft.tasks.images.network.embedder import ImageEmbedder

    network = Network.pretrained(identify.of_backbone(one_layer_backbone), one_layer_backbone, classes=1)
    images = list(FORMAT.read_split(records, Manifest.read(records), "test"))[:2]

    def computed():
        return embed_and_store(ImageEmbedder(network, 2, FeatureCache(str(tmp_path / "work"), 1)), images)[1]

    assert [computed(), computed()] == [2, 0]
    upgrade("pi-heif")
    assert computed() == 2

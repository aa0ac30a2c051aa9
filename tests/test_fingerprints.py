"""The code fingerprint, which keeps caches from outliving the code that filled them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import regraft
from regraft.storage import fingerprints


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


@pytest.mark.parametrize("name", ["training/loop.py", "records/a/b/deep.py", "records/new.py"])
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

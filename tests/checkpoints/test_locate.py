import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from support.pictures import write_files
from support.tf_checkpoints import read, save_v1, save_v2

from regraft import RegraftError
from regraft.checkpoints.strip import strip_head

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def tensors(value=1.0):
    return {
        "conv/weights": np.full((3, 3, 3, 2), value, "float32"),
        "logits/weights": np.ones((2, 5), "float32"),
    }


@pytest.fixture
def value_of(tmp_path, monkeypatch):
    """Strips a checkpoint, and tells by its backbone's value which one was found."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def strip(model):
        strip_head(str(model), str(tmp_path / "out"))
        (weights,) = read(tmp_path / "out").values()
        return weights.max()

    return strip


@pytest.mark.parametrize(
    "model",
    [
        "run[1]/model.ckpt",
        "run[1]",
        "run[1]//model.ckpt",
        "~/run[1]/model.ckpt.index",
        "./run[1]/model.ckpt.meta",
        "run[1]/model.ckpt.data-00000-of-00001",
    ],
)
def test_one_checkpoint_is_found_however_it_is_spelt(tmp_path, value_of, model):
    save_v2(tmp_path / "plain/model.ckpt", tensors(7))
    (tmp_path / "plain/model.ckpt.meta").write_bytes(b"a graph")
    (tmp_path / "plain").rename(tmp_path / "run[1]")
    assert value_of(model) == 7


@pytest.mark.parametrize("save", [save_v1, save_v2])
@pytest.mark.parametrize("packing", ["", "gztar", "zip"])
def test_both_tf1_formats_are_read_bare_and_packed(tmp_path, value_of, save, packing):
    prefix = save(tmp_path / "download/inner/net.ckpt", tensors(3))
    write_files(tmp_path / "download", {"README": b"hello", "__MACOSX/inner/._net.ckpt.index": b""})
    assert value_of(shutil.make_archive("net", packing, tmp_path / "download") if packing else prefix) == 3


def test_a_moved_folder_gives_its_own_values(tmp_path, value_of):
    for step in (9, 10):
        save_v2(tmp_path / f"a/model.ckpt-{step}", tensors(step))
    (tmp_path / "a/checkpoint").write_text(f'model_checkpoint_path: "{tmp_path}/a/model.ckpt-9"\n')
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    save_v2(tmp_path / "a/model.ckpt-9", tensors(-1))
    assert value_of("b") == 9
    assert str(tmp_path) not in (tmp_path / "out/checkpoint").read_text()
    (tmp_path / "b/checkpoint").write_text('model_checkpoint_path: "C:\\\\gone\\\\model.ckpt-77"\n')
    assert value_of("b/checkpoint") == 10


def test_several_candidates_are_listed(tmp_path, value_of):
    save_v2(tmp_path / "in/best.ckpt", tensors())
    save_v1(tmp_path / "in/old.ckpt", tensors())
    with pytest.raises(RegraftError, match=r"several checkpoints: best\.ckpt, old\.ckpt"):
        value_of("in")


@pytest.mark.parametrize(
    ("part", "content", "message"),
    [
        ("data-00000-of-00001", None, r"lacks m\.ckpt\.data-00000-of-00001"),
        ("index", None, r"lacks m\.ckpt\.index"),
        ("data-00000-of-00001", POINTER, "git lfs pull"),
        ("data-00000-of-00001", b"short", "damaged, cut short"),
        ("index", b"short", "damaged, cut short"),
    ],
)
def test_an_incomplete_bundle_says_what_is_wrong(tmp_path, value_of, part, content, message):
    save_v2(tmp_path / "in/m.ckpt", tensors())
    file = tmp_path / f"in/m.ckpt.{part}"
    file.unlink() if content is None else file.write_bytes(content)
    for model in ("in", "in/m.ckpt"):
        with pytest.raises(RegraftError, match=message):
            value_of(model)
    assert not (tmp_path / "out/backbone.json").exists()


def test_a_pickle_is_refused_under_any_name(tmp_path, value_of):
    (tmp_path / "plain.ckpt").write_bytes(pickle.dumps({"w": 1}))
    with zipfile.ZipFile(tmp_path / "lightning.ckpt", "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps({"w": 1}))
    for name in ("plain.ckpt", "lightning.ckpt"):
        with pytest.raises(RegraftError, match=r"(?s)is a pickle.*save_file"):
            value_of(name)


def test_a_mistyped_relative_path_is_not_taken_for_a_hub_name(value_of):
    with pytest.raises(RegraftError, match=r"models/net\.ckpt was not found"):
        value_of("models/net.ckpt")


def test_a_bad_archive_is_refused_and_leaves_nothing(tmp_path, value_of):
    with tarfile.open(tmp_path / "up.tar.gz", "w:gz") as archive:
        archive.add(save_v1(tmp_path / "net.ckpt", tensors()), "../escaped.ckpt")
    with pytest.raises(RegraftError, match="points outside"):
        value_of("up.tar.gz")
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "up.tar.gz").read_bytes()[:60])
    with pytest.raises(RegraftError, match="cannot be unpacked"):
        value_of("cut.tar.gz")
    assert {path.suffix for path in (tmp_path / "cache/regraft").glob("*/*")} == {".lock"}

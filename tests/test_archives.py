import gzip
import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from pictures import speckled

from regraft import RegraftError
from regraft.records.manifest import Manifest
from regraft.tasks.images.sources import list_images


def write_tar(path, members):
    """Writes members by name: bytes make a file, and a string a symbolic link to that target."""
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar", "xztar"])
def test_an_archive_gives_the_same_records_as_its_folder(photos, records, ingest, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "photos", kind, photos.parent, photos.name)
    manifest = ingest(archive, tmp_path / "out", split="60/20/20")
    assert manifest.fingerprint == Manifest.read(records).fingerprint


def test_a_list_may_be_inside_the_archive_or_beside_it(ingest, tmp_path):
    (tmp_path / "train.csv").write_text("id,label\n1,a\n2,b\n")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "train.csv", "train.csv")
        for n in (1, 2):
            archive.writestr(f"train\\{n}.png", speckled(n))
    assert ingest(tmp_path / "all.zip", tmp_path / "1").labels == ["a", "b"]
    assert ingest(tmp_path / "train.csv", tmp_path / "2", base_dir=tmp_path / "all.zip").written == 2


def test_the_listing_of_an_archive_stays_valid_with_an_empty_cache(tmp_path, monkeypatch):
    archive = str(write_tar(tmp_path / "a.tar", {"top/a/1.png": b"1", "top/b/2.png": b"2"}))
    first = list_images(archive)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert Path(first.files[1].location(first.sources[0].base())).read_bytes() == b"2"
    assert list_images(archive) == first


def test_links_never_read_or_write_outside_the_archive(ingest, tmp_path):
    (secret := tmp_path / "secret.png").write_bytes(speckled(5))
    members = {
        "a/1.png": speckled(1),
        "a/same.png": "1.png",
        "a/out.png": str(secret),
        "a/up.png": "../" * 9 + str(secret),
    }
    members |= {"b": str(tmp_path), "b/planted.png": speckled(2)}
    manifest = ingest(write_tar(tmp_path / "a.tar", members), tmp_path / "out", max_rejected=1)
    assert manifest.accounting() == "5 rows = 2 written + 1 duplicate + 2 rejected"
    assert not (tmp_path / "planted.png").exists()


def test_a_member_whose_path_leaves_the_archive_is_refused(tmp_path):
    with pytest.raises(RegraftError, match="points outside"):
        list_images(str(write_tar(tmp_path / "b.tar", {"a/../../x.png": b""})))


@pytest.mark.parametrize("truncate", [lambda data: data[:1024], lambda data: gzip.compress(data)[:-6]])
def test_a_truncated_archive_is_refused_even_between_two_members(tmp_path, truncate):
    archive = write_tar(tmp_path / "a.tar", {"a/1.png": b"1", "b/2.png": b"2"})
    archive.write_bytes(truncate(archive.read_bytes()))
    with pytest.raises(RegraftError, match="cannot be unpacked"):
        list_images(str(archive))

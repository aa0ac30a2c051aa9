import gzip
import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.pictures import speckled

from regraft import RegraftError
from regraft.records.manifest import Manifest
from regraft.tasks.images.data.sources import list_images


def write_tar(path, members):
    """Writes members by name: bytes make a file, and a string a symbolic link to that target."""
    with tarfile.open(path, "w") as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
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


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive, pytest.warns(UserWarning, match="Duplicate name"):
        for name, content in members:
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("write", [write_tar, write_zip])
def test_members_that_share_a_name_are_each_a_row(write, ingest, tmp_path):
    names = ["top/a/1.png"] * 3 + ["top/b/2.png"] * 2
    archive = write(tmp_path / "all", zip(names, map(speckled, (0, 1, 2, 3, 3)), strict=True))
    manifest = ingest(archive, tmp_path / "out", split="none")
    assert manifest.accounting() == "5 rows = 4 written + 1 duplicate + 0 rejected"
    assert manifest.splits["all"].per_label == {"a": 3, "b": 1}
    assert "b/2.png (1),b/2.png" in (tmp_path / "out/duplicates.csv").read_text()
    assert "have the same name: top/a/1.png, top/b/2.png. Each image is a row" in manifest.warnings[0]


def test_a_name_in_a_list_means_the_last_member_that_has_it(tmp_path):
    members = [("l.csv", b"1.png,old"), ("1.png", b"old"), ("l.csv", b"1.png,new"), ("1.png", b"new")]
    listing = list_images(str(write_tar(tmp_path / "a.tar", members)))
    (file,), (source,) = listing.files, listing.sources
    assert (file.label, Path(file.location(source.base())).read_bytes()) == ("new", b"new")
    assert source.warnings[0].endswith("same name: 1.png, l.csv. Only the last of each was read.")


def test_a_file_that_has_gone_from_the_unpacked_copy_is_noticed(tmp_path):
    archive = str(write_tar(tmp_path / "a.tar", {"a/1.png": b"gone", "a/2.png": b"2", "b/3.png": b"3"}))
    Path(list_images(archive).sources[0].base(), "a/1.png").unlink()
    with pytest.raises(RegraftError, match="Files are missing from the unpacked copy"):
        list_images(archive)

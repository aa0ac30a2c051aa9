"""Each limit is refused from what a file claims, with memory capped at 2 GB."""

import gzip
import resource
import struct
import tarfile
import zipfile
import zlib

import google_crc32c
import pytest
from pictures import speckled, write_files


def pixels(folder):
    header, data = b"IHDR" + struct.pack(">II", 30_000, 30_000) + bytes([8, 2, 0, 0, 0]), speckled(0)
    bomb = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    return write_files(folder / "in", {"a/1.png": bomb})


def zeros(megabytes):
    return gzip.compress(bytes(1 << 20)) * megabytes


def tar_with(kind):
    def write(folder):
        info = tarfile.TarInfo("a/1.png")
        info.type, info.size = kind, 4 << 30
        return write_files(folder, {"a.tgz": gzip.compress(info.tobuf()) + zeros(4097)}) / "a.tgz"

    return write


def workbook(folder):
    with zipfile.ZipFile(folder / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", bytes(1 << 20))
        archive.getinfo("xl/workbook.xml").file_size = 4 << 30  # the size that its directory claims
    return folder / "a.xlsx"


def record(folder):
    length = struct.pack("<Q", 4 << 30)
    crc = google_crc32c.value(length)
    header = length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    return write_files(folder, {"a.gz": gzip.compress(header) + zeros(4097)}) / "a.gz"


def gzipped_list(folder):
    return write_files(folder, {"a.csv.gz": zeros(4097)}) / "a.csv.gz"


def long_line(folder):
    return write_files(folder, {"a.csv": b"x" * (200 << 20)}) / "a.csv"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (pixels, "120 megapixels"),
        (tar_with(tarfile.REGTYPE), "over 200 times its size"),
        (tar_with(tarfile.GNUTYPE_LONGNAME), "a header is over 1 MB"),
        (workbook, "over 512 MB"),
        (record, "over the limit of 512 MB"),
        (gzipped_list, "over the limit of 512 MB"),
        # test_lists.py checks this limit cheaply, without the cap.
        pytest.param(long_line, "100,000 characters", marks=pytest.mark.sweep),
    ],
)
def test_past_a_limit_the_refusal_needs_little_memory(cli, tmp_path, write, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    done = cli("preprocess", write(tmp_path), "--out", tmp_path / "out", preexec_fn=cap)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert done.returncode == 1

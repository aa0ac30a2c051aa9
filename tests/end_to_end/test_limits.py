"""Each limit is refused from what a file claims, with memory capped at 2 GB."""

import gzip
import resource
import struct
import tarfile
import zipfile
import zlib

import google_crc32c
import pytest
from support.pictures import speckled, write_files
from support.shards import write_parquet, write_tar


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


def parquet_page(folder):
    """Its images compress to almost nothing, and would be unpacked together."""
    rows = [{"image": bytes([n]) * (30 << 20), "label": "ab"[n % 2]} for n in range(9)]
    return write_parquet(folder / "a.parquet", rows, compression="zstd", use_dictionary=False)


def webdataset_member(folder):
    header = tarfile.TarInfo("2.png")
    header.size = 4 << 30
    start = write_tar(folder / "start", [("1.png", speckled(0)), ("1.cls", b"a")] * 100).read_bytes()
    start = start[: len(start.rstrip(b"\0")) + 511]
    return write_files(folder, {"a.tgz": gzip.compress(start + header.tobuf()) + zeros(4097)}) / "a.tgz"


def long_line(folder):
    return write_files(folder, {"a.csv": b"x" * (200 << 20)}) / "a.csv"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (pixels, "120 megapixels"),
        (tar_with(tarfile.REGTYPE), "over 200 times its size"),
        (tar_with(tarfile.GNUTYPE_LONGNAME), "a header is over 1 MB"),
        (workbook, "over 512 MB"),
        (record, "over the limit of 512 MB"),
        (gzipped_list, "over the limit of 2,048 MB"),
        pytest.param(parquet_page, "together in over 256 MB", marks=pytest.mark.sweep),
        pytest.param(webdataset_member, "over 200 times its size", marks=pytest.mark.sweep),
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

"""How preprocessing grows with the data, and whether a large list of addresses adds up.

Usage: python benchmarks/scaling.py FLOWER_PHOTOS SCRATCH
"""

import functools
import http.server
import statistics
import sys
import tempfile
import threading
from pathlib import Path

from measuring import REGRAFT, measure

ROWS, DUPLICATES, BROKEN, MISSING = 35_227, 20, 7, 5


def write_copies(photos: Path, folder: Path, times: int) -> list[Path]:
    """Writes distinct copies of each photo, by adding bytes after the JPEG's end, which decoders ignore."""
    paths = []
    for photo in sorted(photos.glob("*/*.jpg")):
        for copy in range(times):
            paths.append(folder / photo.parent.name / f"{copy}-{photo.name}")
            paths[-1].parent.mkdir(parents=True, exist_ok=True)
            paths[-1].write_bytes(photo.read_bytes() + str(len(paths)).encode())
    return paths


def growth(small: Path, large: Path, out: Path) -> None:
    pairs = [
        [measure(REGRAFT, "preprocess", data, "--out", out / data.name) for data in (small, large)]
        for _ in range(3)
    ]
    for name in ("seconds", "megabytes"):
        values = [[getattr(run, name) for run in pair] for pair in pairs]
        ratios = sorted(more / fewer for fewer, more in values)
        fewer, more = map(statistics.median, zip(*values, strict=True))
        print(
            f"{name}: {fewer:.1f} to {more:.1f}, {ratios[1]:.2f} times ({ratios[0]:.2f} to {ratios[2]:.2f})"
        )


class _Quiet(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_: object, **__: object) -> None:
        pass


def reconcile(folder: Path, paths: list[Path], out: Path) -> None:
    good = ROWS - DUPLICATES - BROKEN - MISSING
    for path in paths[good : good + BROKEN]:
        path.write_bytes(path.read_bytes()[:2000])
    listed = [
        *paths[: good + BROKEN],
        *paths[:DUPLICATES],
        *(folder / f"gone/{n}.jpg" for n in range(MISSING)),
    ]
    http.server.ThreadingHTTPServer.request_queue_size = 256
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(_Quiet, directory=str(folder))
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rows = (
            f"http://127.0.0.1:{server.server_port}/{p.relative_to(folder)},{p.parent.name}\n" for p in listed
        )
        (csv := out / "list.csv").write_text("image_url,label\n" + "".join(rows))
        flags = ("--split", "none", "--compression", "gzip", "--records-per-shard", 225)
        written = measure(REGRAFT, "preprocess", csv, "--out", out / "records", *flags)
        server.shutdown()
    counted = measure(REGRAFT, "count", out / "records", "--expect", csv).output.splitlines()[-1]
    print(
        f"{written.output.splitlines()[-1]}, in {written.seconds:.0f} s and {written.megabytes:.0f} MB\n"
        f"{counted}"
    )
    if not counted.endswith(f"{good:,} written + {DUPLICATES} duplicates + {BROKEN + MISSING} rejected"):
        sys.exit("That is not what was planted.")


def main(photos: Path, scratch: str) -> None:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        root = Path(name)
        write_copies(photos, root / "small", 1)
        paths = write_copies(photos, root / "large", 10)
        growth(root / "small", root / "large", root / "out")
        reconcile(root / "large", paths, root / "out")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

"""Writes Parquet as Hugging Face does, and tar files as WebDataset does."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

from regraft import storage


def write_parquet(path, rows, classes=None, **options):
    """`classes` gives the names of each ClassLabel column."""
    path.parent.mkdir(parents=True, exist_ok=True)
    features = {column: {"_type": "ClassLabel", "names": names} for column, names in (classes or {}).items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if classes else None
    pq.write_table(pa.Table.from_pylist(rows).replace_schema_metadata(metadata), path, **options)
    return path


def write_tar(path, members, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def files(folder):
    names = (entry.name for entry in storage.walk(str(folder)) if entry.name != ".regraft-lock")
    return {name: storage.read_bytes(f"{folder}/{name}") for name in names}

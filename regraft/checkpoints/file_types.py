"""Tells what a file is from its content, without loading it."""

import os
import re
import zipfile

from regraft.errors import RegraftError
from regraft.storage import compression

# Ends a V1 checkpoint, and a V2 checkpoint's index.
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".pkl", ".pickle")
_LFS = "lfs"
_PICKLE = "pickle"
UNUSABLE = (_LFS, _PICKLE)


def kind_of(path: str) -> str:
    """Returns table, hdf5, keras, safetensors, archive, lfs or pickle, or "" for anything else."""
    with open(path, "rb") as file:
        start = file.read(512)
        file.seek(max(0, os.path.getsize(path) - len(_TABLE_MAGIC)))
        end = file.read()
    if start.startswith(b"version https://git-lfs"):
        return _LFS
    if end == _TABLE_MAGIC:
        return "table"
    if start.startswith(b"\x89HDF"):
        return "hdf5"
    if start[4:10] == b'\0\0\0\0{"' or path.endswith(".safetensors"):
        return "safetensors"
    if start.startswith(b"PK\3\4"):
        return _kind_of_zip(path)
    if start.startswith(compression.MAGIC_NUMBERS) or start[257:262] == b"ustar":
        return "archive"
    return _PICKLE if re.match(rb"\x80[\2-\5]", start) or path.endswith(_PICKLE_SUFFIXES) else ""


def _kind_of_zip(path: str) -> str:
    try:
        with zipfile.ZipFile(path) as zipped:
            names = zipped.namelist()
    except zipfile.BadZipFile:
        return "keras" if path.endswith(".keras") else "archive"
    if any(name.endswith("/data.pkl") for name in names):
        return _PICKLE
    return "keras" if {"config.json", "metadata.json"} <= set(names) else "archive"


def refuse_unusable(path: str) -> None:
    kind = kind_of(path)
    if kind == _LFS:
        raise RegraftError(f"{path} is a Git LFS pointer, not weights. Run git lfs pull.")
    if kind == _PICKLE:
        raise RegraftError(
            f"{path} is a pickle, which can run code when loaded. If you trust it, convert it in PyTorch:\n"
            'safetensors.torch.save_file(torch.load(PATH, weights_only=True), "model.safetensors")'
        )

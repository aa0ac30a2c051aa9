"""Cuts the top blocks off a stripped transformer."""

import json
import re

import safetensors.numpy

from regraft import storage
from regraft.checkpoints import locate, safetensors_format
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.storage import fingerprints

_DEPTH = "num_hidden_layers"
_BLOCK = re.compile(r"(?:^|\.)layers?\.(\d+)\.")


def blocks_in(backbone: str, share: float) -> int:
    """Returns how many blocks a share of a local backbone is, or 0 if it is no transformer or stays whole."""
    whole = locate.read_json(backbone, locate.CONFIG).get(_DEPTH, 0)
    kept = max(round(whole * share), 1)
    return kept if kept < whole and storage.is_file(f"{backbone}/{locate.WEIGHTS}") else 0


def write(backbone: str, blocks: int, out: str) -> None:
    """Writes a backbone with only the first blocks of a local one."""
    for entry in storage.walk(backbone):
        if entry.name != locate.WEIGHTS and not entry.name.startswith("."):
            storage.copy(f"{backbone}/{entry.name}", f"{out}/{entry.name}")
    tensors = {
        name: tensor
        for name, tensor in safetensors_format.read_tensors([f"{backbone}/{locate.WEIGHTS}"]).items()
        if not (block := _BLOCK.search(name)) or int(block[1]) < blocks
    }
    safetensors.numpy.save_file(tensors, weights := f"{out}/{locate.WEIGHTS}", metadata={"format": "pt"})
    config = locate.read_json(backbone, locate.CONFIG) | {_DEPTH: blocks}
    storage.write_bytes(f"{out}/{locate.CONFIG}", json.dumps(config, indent=2).encode())
    changed = {"kept": len(tensors), "blocks": blocks, "content": fingerprints.of_files([weights])}
    StrippedCheckpoint.read(backbone).model_copy(update=changed).write(out)

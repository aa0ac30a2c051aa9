"""Turns a checkpoint into a backbone: the same format, without its heads."""

import json
from typing import Any, ClassVar

from regraft import outputs, progress, storage
from regraft.checkpoints import locate, safetensors_format
from regraft.checkpoints.families import Family, recognise
from regraft.documents import Document
from regraft.errors import RegraftError, some


class Backbone(Document):
    FILE: ClassVar[str] = "backbone.json"
    HOLDS: ClassVar[str] = "a backbone from strip_head"

    source: str
    fingerprint: str
    family: str
    dropped: list[str]
    kept: int


def strip_head(checkpoint: str, out: str, expected_fingerprint: str = "") -> Backbone:
    found = locate.locate(checkpoint)
    if expected_fingerprint not in ("", found.fingerprint):
        raise RegraftError(f"The model {checkpoint} changed during the run. Run again.")
    config = locate.read_json(found.folder, locate.CONFIG)
    family = recognise(config, checkpoint)
    tensors = safetensors_format.read_tensors(found.weights)
    kept = {name: tensor for name, tensor in tensors.items() if not family.is_head(name)}
    if not kept:
        raise RegraftError(f"The model {checkpoint} holds nothing but a head. Use the full checkpoint.")
    backbone = Backbone(
        source=found.reference,
        fingerprint=found.fingerprint,
        family=family.name,
        dropped=sorted(tensors.keys() - kept.keys()),
        kept=len(kept),
    )
    with outputs.staged(out, Backbone.FILE) as staging:
        safetensors_format.write_tensors(f"{staging}/{locate.WEIGHTS}", kept)
        _write_json(f"{staging}/{locate.CONFIG}", _headless(config, family))
        if preprocessor := locate.read_json(found.folder, locate.PREPROCESSOR):
            _write_json(f"{staging}/{locate.PREPROCESSOR}", preprocessor)
        backbone.write(staging)
    progress.note(
        f"Kept {len(kept)} tensors; "
        + (f"dropped {some(backbone.dropped, 10)}" if backbone.dropped else "there was no head to drop")
    )
    return backbone


def _headless(config: dict[str, Any], family: Family) -> dict[str, Any]:
    about_labels = ("id2label", "label2id", "num_labels", "label_names", "label_descriptions")
    kept = {key: value for key, value in config.items() if key not in about_labels}
    return kept | (
        {"architectures": [family.headless_class]} if family.headless_class else {"num_classes": 0}
    )


def _write_json(path: str, content: dict[str, Any]) -> None:
    storage.write_bytes(path, json.dumps(content, indent=2).encode())

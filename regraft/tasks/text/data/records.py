"""The records of texts. They hold no tokens, so that a model with any vocabulary can be scored on them."""

import unicodedata
from collections.abc import Mapping
from typing import Any

from regraft.classification.records import RecordFormat
from regraft.data.label_sets import SEVERAL
from regraft.storage import fingerprints
from regraft.tasks.text.value import Text, TextPair, parts_of


class _TextFormat(RecordFormat):
    def data_in(self, features: Mapping[str, Any]) -> Text:
        parts = [features[key][0].decode() for key in TextPair._fields if key in features]
        return TextPair(*parts) if len(parts) > 1 else parts[0]


FORMAT = _TextFormat(
    noun="text", data="text", name="name", label="label", label_text="label_text", digest="sha256"
)


def digest_of(text: Text) -> str:
    """Texts that differ only in their spacing, or in how accents are composed, are copies."""
    parts = (" ".join(unicodedata.normalize("NFC", part).split()) for part in parts_of(text))
    return fingerprints.of_bytes(SEVERAL.join(parts).encode())

"""The records of texts. They hold no tokens, so that a model with any vocabulary can be scored on them."""

import unicodedata

from regraft.classification.records import RecordFormat
from regraft.storage import fingerprints

FORMAT = RecordFormat(
    noun="text",
    data="text",
    name="name",
    label="label",
    label_text="label_text",
    digest="sha256",
    decode=bytes.decode,
)


def digest_of(text: str) -> str:
    """Texts that differ only in their spacing, or in how accents are composed, are copies."""
    return fingerprints.of_bytes(" ".join(unicodedata.normalize("NFC", text).split()).encode())

"""The files that a data set refers to, at one moment."""

import os
from typing import ClassVar

from regraft import fingerprints
from regraft.documents import Document, Value


class ListedFile(Value):
    root: int  # an index into Listing.roots
    name: str
    label: str
    split: str  # empty unless the user chose it
    size: int
    version: str


class Listing(Document):
    FILE: ClassVar[str] = "listing.json"
    HOLDS: ClassVar[str] = "a listing from check_inputs"

    task: str
    roots: list[str]
    files: list[ListedFile]
    ignored: int

    def save(self, work: str) -> str:
        """Stores the listing under its own hash, so that its URI changes exactly when the data does."""
        folder = f"{work}/listings/{fingerprints.of_bytes(self.to_bytes())[:32]}"
        self.write(folder)
        return folder

    @classmethod
    def is_in(cls, folder: str) -> bool:
        return os.path.isdir(folder) and os.listdir(folder) == [cls.FILE]

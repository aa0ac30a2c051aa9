"""The versioned JSON file that describes each stored output."""

import json
import os
import re
from typing import Annotated, Any, ClassVar, Self

import pydantic

from regraft import storage
from regraft.errors import DamagedError, RegraftError
from regraft.storage import urls


def shipped_name(location: str) -> str:
    """Returns what a file that may leave this machine calls a location: no secret, and no local folder."""
    if not os.path.isabs(location):
        return urls.public_name(location)
    # Some last parts say nothing without the folder that they are in.
    named = re.search(r"(versions/)?[^/]*(/snapshots/\w+)?(/model(\.\w+)?)?$", location.rstrip("/"))
    return named[0] if named else ""


# It applies on reading too, so what an earlier file holds is not passed on.
ShippedName = Annotated[str, pydantic.AfterValidator(shipped_name)]


class Value(pydantic.BaseModel):
    """An immutable part of a document."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Document(Value):
    """A folder's description. It is written last, so a folder that has one is complete.

    A subclass sets `FILE`, the file's name, and for error messages `HOLDS`, what such a folder holds.
    """

    FILE: ClassVar[str]
    HOLDS: ClassVar[str]
    LATEST_VERSION: ClassVar[int] = 1
    REMEDY: ClassVar[str] = "Run the step that writes it again."

    format_version: int = 1

    @classmethod
    def is_in(cls, folder: str, name: str = "") -> bool:
        """Returns whether a folder has this document, and not another tool's file of the same name."""
        path = f"{folder}/{name or cls.FILE}"
        if storage.is_web(folder) or not storage.is_file(path):
            return False
        return b'"format_version"' in storage.read_part(path, 0, 1 << 16)

    @classmethod
    def read(cls, folder: str, name: str = "") -> Self:
        """Reads the file `name`, by default `FILE`. Raises DamagedError if it is missing or invalid."""
        path = f"{folder}/{name or cls.FILE}"
        try:
            fields = json.loads(storage.read_bytes(path))
            version = fields["format_version"]
            cls.check(fields)
            if version > cls.LATEST_VERSION:
                raise RegraftError(
                    f"{path} has format version {version}, from a later Regraft. Upgrade Regraft."
                )
            return cls.model_validate(fields)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise DamagedError(
                f"{folder} does not hold {cls.HOLDS}: it has no {name or cls.FILE}.\n"
                "Check the path, or run the step that writes it again."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise DamagedError(f"{path} is damaged or does not describe {cls.HOLDS}. {cls.REMEDY}") from None

    @classmethod
    def check(cls, fields: dict[str, Any]) -> None:
        """Raises ValueError if the file is damaged in a way that its fields' types do not show."""

    def to_bytes(self) -> bytes:
        return json.dumps(self.model_dump(by_alias=True), indent=2).encode() + b"\n"

    def write(self, folder: str) -> None:
        storage.write_bytes(f"{folder}/{self.FILE}", self.to_bytes())

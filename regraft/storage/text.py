"""Turns the bytes of a user's file into text, for every reader."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import chardet

from regraft.errors import RegraftError
from regraft.escaping import printable

_FOREIGN_WORD = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f][^\x00-\x40|]{0,20}")
_SHOWN = 3


@dataclass(frozen=True)
class Decoded:
    text: str = field(repr=False)
    encoding: str
    display_name: str
    is_guess: bool

    def warnings(self, samples: Iterable[str] = ()) -> list[str]:
        """Returns a warning if the encoding is a guess. It shows some of `samples`, or else of the words."""
        if not self.is_guess:
            return []
        shown = sorted({sample for sample in samples if not sample.isascii()}) or self._foreign_words()
        examples = ", ".join(f'"{printable(sample[:60])}"' for sample in shown[:_SHOWN])
        return [
            f"{self.display_name} is not in Unicode, so its encoding was guessed: {self.encoding}, "
            f"which gives {examples}. If that is wrong, give --encoding, or save the file as UTF-8."
        ]

    def _foreign_words(self) -> list[str]:
        first = next(re.finditer(r"[^\x00-\x7f]", self.text)).start()
        return list(dict.fromkeys(_FOREIGN_WORD.findall(self.text, max(first - 20, 0), first + 10_000)))


def encoding_of(data: bytes) -> str:
    """Returns chardet's guess, from all of the bytes: the first accent may be on the last line."""
    # Plain ASCII with an id like +AOk- in it would pass for UTF-7.
    guess = chardet.detect(data, max_bytes=len(data) + 1, compat_names=False, exclude_encodings=["utf-7"])
    return guess["encoding"] or "utf-8"


def decode(data: bytes, display_name: str, encoding: str | None = None, errors: str = "strict") -> Decoded:
    """Returns a file's text, without a byte order mark. `encoding` is the one that the user named."""
    name = encoding or encoding_of(data)
    try:
        text = data.decode(name, errors).lstrip("\ufeff").rstrip("\x00\x1a")
    except LookupError:
        raise RegraftError(f'There is no encoding "{name}". Try one like utf-8, cp1252 or cp932.') from None
    except UnicodeDecodeError as error:
        line = len((data[: error.start].decode(name, "replace") + ".").splitlines())
        raise RegraftError(
            f"{display_name}, line {line} is not text in {name}. "
            "Check the path, save the file as UTF-8, or name its encoding with --encoding."
        ) from None
    is_guess = not (encoding or name.startswith("utf") or text.isascii())
    return Decoded(text, name.removesuffix("-sig"), display_name, is_guess)


def skim(start: bytes) -> str:
    """Returns a file's first bytes as text, although they may end within a character."""
    return start.decode(encoding_of(start), "replace").lstrip("\ufeff")

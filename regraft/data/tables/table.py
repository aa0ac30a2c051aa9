"""A table as every reader gives it, and the limits that they share."""

import codecs
import contextlib
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from regraft.errors import RegraftError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE = 1 << 16
# What Excel writes on Western Windows, on a Mac, and as "CSV (MS-DOS)". Each puts the accents elsewhere.
_WESTERN = ("cp1252", "mac_roman", "cp850")
_USUAL = re.compile("[àáâãäåæçèéêëíîïñóôõöøùúûüßÉÄÖÜ]")
# Other scripts, each with its commonest letters. Read in a wrong encoding, text has few of them.
_OTHERS = {
    "cp932": "[ぁ-ヶー]",
    "cp1251": "[оеаинтсрвлкд]",
    "cp1253": "[αοιετσνηυρπκάέίό]",
    "cp1255": "[יוהלרתמאבשנע]",
    "cp1256": "[اليمونرتبةعد]",
}
_ALL_OTHERS = (*_OTHERS, "gb18030", "cp950", "cp949", "cp874", "cp1250")
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19]")

MAX_BYTES = 512 << 20
MAX_ROWS = 2_000_000
MAX_LINE = 100_000
MAX_COLUMNS = 2_000
# Joins the values of a JSON list in one cell.
SEVERAL = "\x1f"

_EDGES = " \t\r\n\xa0\u3000\u200b\u200e\u200f\u202a\u202c\ufeff\x1a\0"
LINE_END = re.compile(r"\r\n|\r|\n")


Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    rows: Rows  # each with its line number; none is blank
    about: str  # how it was read, for the user
    header: list[str] | None = None  # where the format itself has one
    is_sheet: bool = False  # so cells beside the table are notes, not the spill of an unquoted separator


def clean(cell: str) -> str:
    """Without the blanks and invisible marks that typing and pasting leave at its ends."""
    return cell.strip(_EDGES)


def key(name: str) -> str:
    """A column's name, less whatever people spell in several ways."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def too_many_rows(shown: str) -> RegraftError:
    return RegraftError(f"{shown} has over {MAX_ROWS:,} rows, which is the limit. Use a part of it.")


def lines(text: str, shown: str) -> Iterator[str]:
    """Ends a line only at CR and LF: str.splitlines also would at characters that a label may hold."""
    if max(text.count("\n"), text.count("\r\n") or text.count("\r")) > MAX_ROWS + 100:
        raise too_many_rows(shown)
    start = number = 0
    while start < len(text):
        number += 1
        found = LINE_END.search(text, start, start + MAX_LINE + 2)
        end = found.start() if found else len(text)
        if end - start > MAX_LINE:
            raise RegraftError(
                f"{shown}, line {number} is over the limit of {MAX_LINE:,} characters.\n"
                "Check that this is a list with one example on each line."
            )
        yield text[start:end] + "\n"
        start = found.end() if found else end


def decode(data: bytes, shown: str, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the encoding's name."""
    name = encoding or _guess(data, shown)
    try:
        text = data.decode(name)
    except LookupError:
        raise RegraftError(f'There is no encoding "{name}". Try one like utf-8, cp1252 or cp932.') from None
    except UnicodeError:
        raise RegraftError(
            f"{shown} is not text in {name}. Save it as UTF-8, or name its encoding with --encoding."
        ) from None
    text = text.lstrip("\ufeff").rstrip("\x00\x1a")
    if _BINARY.search(text):
        raise RegraftError(f"{shown} is not a text file. Check the path, or save it as CSV in UTF-8.")
    return text, name


def _guess(data: bytes, shown: str) -> str:
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    start = data[:_SAMPLE].rstrip(b"\0")
    if start.count(0) > len(start) // 5:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return _legacy(data[max(0, data.rfind(b"\n", 0, error.start)) :][:_SAMPLE], shown)
    return "utf-8"


def _legacy(sample: bytes, shown: str) -> str:
    # Latin alphabets have a high byte here and there; in others, whole words are made of them.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if sum(len(run) > 2 for run in runs) > len(runs) // 4 and not re.search(_BINARY.pattern.encode(), sample):
        return _other_script(re.findall(rb"[\x80-\xff][^\x00-\x3f|]*", sample)[:1000], shown)

    def fit(name: str) -> int:
        text = sample.decode(name, "replace")
        # Curly quotes and dashes are letters on a Mac, so cp1252 is given credit for them.
        marks = len(re.findall("[\u2018\u2019\u201c\u201d\u2013\u2014€]", text)) if name == "cp1252" else 0
        return -1 if "\ufffd" in text else len(_USUAL.findall(text)) + marks

    return max(_WESTERN, key=fit)


def _other_script(words: list[bytes], shown: str) -> str:
    """The one encoding in which the words are plainly of its script. Otherwise the user must say."""
    readings = {}
    for name in _ALL_OTHERS:
        with contextlib.suppress(UnicodeError):
            readings[name] = [word.decode(name) for word in dict.fromkeys(words)]
    shares = {
        name: len(re.findall(_OTHERS[name], text)) / len(re.findall(r"[^\x00-\x7f]", text))
        for name in readings.keys() & _OTHERS.keys()
        if not (text := "".join(word[:1].lower() + word[1:] for word in readings[name])).isascii()
    }
    best, second, *_ = [*sorted(shares.values(), reverse=True), 0, 0]
    if best >= 0.6 and best >= 1.15 * second and not ("gb18030" in readings and best < 0.7):
        return max(shares, key=shares.__getitem__)
    choices = "".join(f"\n  --encoding {name}: {' '.join(texts[:3])}" for name, texts in readings.items())
    raise RegraftError(
        f"{shown} is not in UTF-8. Save it so, or name the encoding that reads right:{choices}"
    )

"""Bytes as text: Unicode is always read right, and a guess is never silent."""

import json
import zipfile
from pathlib import Path

import pytest
from support.pictures import speckled, write_files

from regraft import RegraftError
from regraft.data import label_names
from regraft.data.listing import Source
from regraft.settings.file import read_settings_file
from regraft.storage import archives
from regraft.storage.text import decode
from regraft.tasks.images.data.sources import list_images
from regraft.tasks.qa.data import sources
from regraft.tasks.settings import TaskSettings


def rows(*labels):
    return "".join(f"{n}.png,{labels[n % len(labels)]}\r\n" for n in range(6))


@pytest.fixture
def listed(tmp_path):
    write_files(tmp_path, {f"{n}.png": speckled(n) for n in range(6)})

    def run(content, **options):
        (tmp_path / "list.csv").write_bytes(content)
        listing = list_images(str(tmp_path / "list.csv"), options=TaskSettings(**options))
        return [file.label for file in listing.files], listing.sources[0].warnings

    return run


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        *((name, "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")),
        *((name, "") for name in ("utf-8", "utf-16-le", "utf-16-be")),
    ],
)
def test_unicode_is_read_right_without_a_warning(encoding, mark):
    texts = [rows("cat"), rows("café"), rows("猫", "😀"), rows("кот"), "1.png,café", "1.png,+AOk-\n"]
    # These look like a binary file, and like a declaration of another encoding.
    for text in (*texts, "ARROW1.png,café\n", "# coding: cp1251\n1.png,café\n"):
        decoded = decode((mark + text).encode(encoding), "list.csv")
        assert (decoded.text, decoded.warnings()) == (text, [])


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ["Käfer", "éléphant"]),
        ("cp1252", ["café", "thé"]),
        ("cp1252", ["Škoda", "Citroën"]),
        ("cp1251", ["подсолнух", "одуванчик"]),
        ("cp1253", ["μήλο", "πορτοκάλι"]),
        ("cp1255", ["חתול", "כלב"]),
        ("cp1256", ["وردة", "ياسمين"]),
        ("gb18030", ["向日葵", "玫瑰"]),
        ("mac_roman", ["Käfer", "crème"]),
        ("cp850", ["Käfer", "grün"]),
        ("cp1250", ["łoś", "żubr"]),
        ("cp949", ["고양이", "강아지"]),
    ],
)
def test_a_code_page_is_guessed_and_the_warning_shows_the_labels(listed, encoding, labels):
    read, (warning,) = listed(rows(*labels).encode(encoding))
    assert read == labels * 3
    for part in ("list.csv", "guessed", "--encoding", *(f'"{label}"' for label in labels)):
        assert part in warning


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ["piña", "niño"]),
        ("cp1252", ["bœuf", "pâté"]),
        ("cp932", ["ひまわり", "たんぽぽの花"]),
    ],
)
def test_what_may_be_guessed_wrong_is_shown_and_can_be_named(listed, encoding, labels):
    content = rows(*labels).encode(encoding)
    read, (warning,) = listed(content)
    assert f'"{read[1]}"' in warning
    assert "--encoding" in warning
    assert listed(content, encoding=encoding) == (labels * 3, [])


def test_an_accent_on_the_last_line_is_found_and_shown():
    decoded = decode(b"1.png,cat\n" * 50_000 + b"2.png,caf\xe9\n", "list.csv")
    assert decoded.text.endswith("2.png,café\n")
    assert 'which gives "café". ' in decoded.warnings(["cat"])[0]


@pytest.mark.parametrize("end", [b"\x1a", bytes(500)])
def test_an_end_mark_or_padding_is_dropped(end):
    assert decode("1.png,café\n".encode() + end, "list.csv").text == "1.png,café\n"


def test_a_guess_that_loses_every_file_is_named_in_the_error(listed, tmp_path):
    write_files(tmp_path, {"piña.png": speckled(0)})
    with pytest.raises(RegraftError, match=r"(?s)was not found.*guessed.*--encoding"):
        listed("piña.png,fruit\n".encode("cp1252"))


def test_an_unknown_encoding_is_refused():
    with pytest.raises(RegraftError, match='no encoding "klingon"'):
        decode(b"a", "list.csv", "klingon")


def test_plain_ascii_is_called_that():
    assert decode(b"1.png,cat\n", "list.csv").encoding == "ascii"


@pytest.mark.parametrize("text", ["a\x08b\n", "The \x08\x08\x08 café was shut.\n", "one\x12two\n" * 99])
def test_a_control_character_refuses_no_file(text):
    assert decode(text.encode(), "cola.tsv").text == text


def test_bytes_that_do_not_decode_are_named_by_their_line():
    with pytest.raises(RegraftError, match=r"list\.csv, line 3 is not text in utf-8.*--encoding"):
        decode(b"a,b\r\nc,d\r\ncaf\xe9,e\r\n", "list.csv", "utf-8")


@pytest.mark.parametrize(
    ("saved", "named", "warnings"),
    [("cp1252", None, 1), ("mac_roman", "mac_roman", 0), ("utf-8", "cp1250", 0)],
)
def test_a_labels_file_takes_the_named_encoding_only_in_place_of_a_guess(tmp_path, saved, named, warnings):
    (tmp_path / "labels.txt").write_bytes("Käfer\nMöwen\n".encode(saved))
    source = Source(location="data", folder="", about="")
    source = label_names.with_names(source, str(tmp_path / "labels.txt"), named)
    assert source.names == {"0": "Käfer", "1": "Möwen"}
    assert len(source.warnings) == warnings


def test_questions_in_a_guessed_encoding_get_the_warning(tmp_path):
    row = {"id": "1", "question": "Where?", "context": "We met in a café today."}
    (file := tmp_path / "q.jsonl").write_bytes(json.dumps(row, ensure_ascii=False).encode("cp1252"))
    guessed = sources.read_path(str(file), TaskSettings())
    assert guessed.questions[0].context == "We met in a café today."
    assert '"café"' in guessed.warnings[0]
    assert sources.read_path(str(file), TaskSettings(encoding="cp1252")).warnings == []


def test_a_settings_file_that_is_not_unicode_is_cp1252_and_is_warned_of_once(tmp_path, capsys):
    (tmp_path / "s.yaml").write_bytes("data: кот\n".encode("cp1251"))
    for _ in range(2):
        assert read_settings_file(str(tmp_path / "s.yaml")) == {"data": "êîò"}
    assert capsys.readouterr().err.count('guessed: cp1252, which gives "êîò"') == 1


@pytest.mark.parametrize(("encodings", "warnings"), [(["utf-8"], 0), (["cp437"], 1), (["utf-8", "cp437"], 1)])
def test_each_undeclared_name_in_a_zip_is_utf8_or_else_cp437(tmp_path, encodings, warnings):
    names = [f"Käfer{n}.png".encode(encoding) for n, encoding in enumerate(encodings)]
    # zipfile would declare these names, so stand-ins of their length are written and then replaced.
    stand_ins = [str(n) * len(name) for n, name in enumerate(names)]
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for name in stand_ins:
            archive.writestr(name, b"x")
    for stand_in, name in zip(stand_ins, names, strict=True):
        path.write_bytes(path.read_bytes().replace(stand_in.encode(), name))
    unpacked = Path(archives.unpack(str(path)))
    assert sorted(file.name for file in unpacked.iterdir()) == ["Käfer0.png", "Käfer1.png"][: len(names)]
    listing = list_images(str(path), unlabelled=True)
    assert sum("guessed: cp437" in warning for warning in listing.sources[0].warnings) == warnings

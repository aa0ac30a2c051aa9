"""The files that Regraft writes for people come back as they left, and no edit of theirs is lost."""

import csv
import io
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tiny_texts import write_csv
from support.toy_weeks import Weeks

from regraft import RegraftError
from regraft.data import corrections, label_sets
from regraft.data.rows import Row
from regraft.data.tables import label_cells
from regraft.data.tables.labels import normalised
from regraft.escaping import csv_bytes, unescape_cell
from regraft.inference.batch.parts import Outcome
from regraft.inference.batch.results import write_to_label
from regraft.storage import outputs
from regraft.tasks import list_data
from regraft.tasks.settings import TaskSettings
from regraft.tasks.text.data import rows as text_rows
from regraft.tasks.text.value import tidied

PIECES = [*"=+-@'\"\\|,;[]\t\n a1é", "x08", "x5c", "\x08", "\x1b", "\x85", "-1"]
CELLS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)
TEXTS = CELLS.map(tidied).filter(bool)
LABELS = TEXTS.map(normalised).filter(lambda label: not label_cells.is_list(label))


def parsed(data):
    return list(csv.reader(io.StringIO(data.decode(), newline="")))


@given(st.lists(CELLS | st.text(st.characters(codec="utf-8"), min_size=1), min_size=1))
def test_any_cell_comes_back_and_none_is_a_formula(cells):
    _, written = parsed(csv_bytes(["a"], [cells]))
    assert list(map(unescape_cell, written)) == cells
    assert all(float(text) is not None for text in written if text[0] in "=+-@\t\r")


def proposed(folder, texts, hint):
    """Writes to_label.csv as a batch does, and returns its rows."""
    cells = [((text, ""), Outcome(text, "", answer=hint, confidence=0.5)) for text in texts]
    write_to_label(("text", "label"), [], cells, str(folder))
    return parsed((folder / "to_label.csv").read_bytes())


def read_back(path, **options):
    found = text_rows.read(list_data("text", str(path), TaskSettings(**options)), 0)
    return [row.problem or (text, row.label) for row, text in found]


@given(texts=st.lists(TEXTS, min_size=2, max_size=5), label=LABELS)
def test_to_label_gives_its_texts_back_with_a_hint_that_was_accepted(tmp_path_factory, texts, label):
    header, *rows = proposed(folder := tmp_path_factory.mktemp("batch"), texts, label)
    write_csv(folder / "to_label.csv", [[row[0], row[2], *row[2:]] for row in rows], header)
    assert read_back(folder / "to_label.csv", multi_label=False) == [(text, label) for text in texts]


def test_its_rows_are_the_same_texts_in_a_list_of_the_users_own(tmp_path):
    texts = ["@bank where is it", "=1+1 is two", "- a list", "+44 is my code", "'@bank' she wrote"]
    _, *rows = proposed(tmp_path, texts, "-1")
    assert not any(row[0].startswith(tuple("@=-+")) for row in rows)
    own = write_csv(tmp_path / "own.csv", [(row[0], row[2]) for row in rows])
    assert read_back(own) == [(text, "-1") for text in texts]


def test_with_several_labels_an_unfilled_row_is_not_one_without_labels(tmp_path):
    header, *rows = proposed(tmp_path, ["one text", "two texts", "three texts"], "a|b")
    filled = [[row[0], label, *row[2:]] for row, label in zip(rows, ["a|b", "[]", ""], strict=True)]
    assert read_back(write_csv(tmp_path / "to_label.csv", filled, header), multi_label=True) == [
        ("one text", label_sets.of("ab")),
        ("two texts", label_sets.of("")),
        "has no label; fill it in, with [] if it has none",
    ]


def after_correction(folder, cell, before, whole=()):
    (folder / "a.csv").write_bytes(csv_bytes(("file", "label"), [("=1.jpg", cell)]))
    changes = corrections.by_key(corrections.read(str(folder / "a.csv")))
    return corrections.corrected(Row("", "=1.jpg", before), changes, whole).label


@given(names=st.sets(LABELS, min_size=1, max_size=3))
def test_any_label_or_set_that_regraft_shows_is_a_correction_to_just_that(tmp_path_factory, names):
    folder, several = tmp_path_factory.mktemp("corrections"), label_sets.of(names)
    assert after_correction(folder, label_sets.shown(several), label_sets.of(["old"])) == several
    assert after_correction(folder, min(names), "old") == min(names)


def test_a_typed_correction_is_not_split_inside_a_class_of_the_data(tmp_path):
    whole = corrections.with_bars([label_sets.of(["Home|Garden", "Toys"]), label_sets.of(["Home"])])
    corrected = after_correction(tmp_path, "Toys| Home|Garden|Home", label_sets.of([]), whole)
    assert corrected == label_sets.of(["Toys", "Home|Garden", "Home"])


def publish(folder, text):
    with outputs.staged(str(folder), "metrics.json") as staging:
        for name in ("metrics.json", "mislabelled.csv"):
            with open(f"{staging}/{name}", "w") as file:
                file.write(text)


@pytest.mark.parametrize("has_hashes", [True, False])
def test_an_edited_file_stops_the_next_output_until_it_is_moved(tmp_path, has_hashes):
    publish(tmp_path, "first")
    if not has_hashes:  # as the releases up to 0.2 wrote the list
        names = ["metrics.json", "mislabelled.csv"]
        (tmp_path / ".regraft-files.json").write_text(json.dumps({"format_version": 1, "files": names}))
    (edited := tmp_path / "mislabelled.csv").write_text("mine")
    os.utime(edited, (0, edited.stat().st_mtime + 60))
    with pytest.raises(RegraftError, match=r"mislabelled\.csv, which was changed after Regraft wrote it"):
        publish(tmp_path, "second")
    assert (edited.read_text(), (tmp_path / "metrics.json").read_text()) == ("mine", "first")
    edited.rename(tmp_path / "corrections.csv")
    publish(tmp_path, "second")
    assert (edited.read_text(), (tmp_path / "corrections.csv").read_text()) == ("second", "mine")


def test_the_list_of_written_files_is_in_one_order_in_every_process(tmp_path):
    names = [f"{letter}.json" for letter in "abcdefghijkl"]
    with outputs.staged(str(tmp_path), names[0]) as staging:
        for name in names:
            Path(staging, name).write_text("{}")
    listed = json.loads((tmp_path / ".regraft-files.json").read_text())
    assert listed["files"] == list(listed["sha256"]) == names


def test_an_edit_during_a_run_is_kept_too(tmp_path):
    publish(tmp_path, "first")
    with pytest.raises(RegraftError, match="was changed"), outputs.staged(str(tmp_path), "metrics.json"):
        (tmp_path / "mislabelled.csv").write_text("mine")
    assert (tmp_path / "mislabelled.csv").read_text() == "mine"


def test_a_run_into_a_registry_keeps_an_edited_file_and_says_that_it_stopped(tmp_path, monkeypatch):
    weeks = Weeks(tmp_path, monkeypatch)
    weeks.run()
    (edited := weeks.out / "rejected.csv").write_text("mine")
    assert "rejected.csv, which was changed" in weeks.run(seed=1)["text"]
    assert edited.read_text() == "mine"

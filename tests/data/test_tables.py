"""Tables that hide rows in comments, or that reach far to the right."""

import json
import re

import openpyxl
import pytest

from regraft import RegraftError
from regraft.data.tables import read_table
from regraft.tasks.settings import TaskSettings


def read(path):
    return read_table(str(path), path.name, TaskSettings(), re.compile(r"\.png"))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_json_rows_that_are_commented_out_are_named_by_line(tmp_path, end):
    row = json.dumps({"image": "1.png", "label": "cat"})
    lines = [f"#{row}", "# a note", row, f"  // {row}", "", f"## {row}", json.dumps({"image": "a #{"})]
    (tmp_path / "list.jsonl").write_bytes(end.join(lines).encode())
    table = read(tmp_path / "list.jsonl")
    assert [line for line, _ in table.rows] == [3, 7]
    (warning,) = table.warnings()
    assert "list.jsonl that look like rows were skipped, as they are comments: 1, 4, 6. " in warning


def workbook(path, rows, far_column):
    book = openpyxl.Workbook()
    for number in range(1, rows + 1):
        for column, value in ((1, f"{number}.png"), (3, "cat"), (far_column, "note")):
            book.active.cell(number, column, value)
    book.save(path)
    return path


def test_a_cell_in_the_last_column_does_not_widen_its_row(tmp_path):
    table = read(workbook(tmp_path / "list.xlsx", 2, 16_384))
    assert table.rows == [(1, ["1.png", "", "cat"]), (2, ["2.png", "", "cat"])]


@pytest.mark.sweep
def test_a_sheet_that_is_mostly_blanks_is_refused_at_the_limit(tmp_path):
    with pytest.raises(RegraftError, match="spans over 100,000,000 cells"):
        read(workbook(tmp_path / "list.xlsx", 50_001, 2_000))

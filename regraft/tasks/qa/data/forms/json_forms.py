"""Reads questions from JSON: SQuAD's nesting, flat rows, MRQA, Label Studio's export and pandas' layouts."""

import json
from collections.abc import Iterator
from typing import Any

from regraft.data.annotations import objects_in
from regraft.data.listing import MAX_PACKED_ROWS
from regraft.data.tables import Table, json_lines
from regraft.data.tables.text_file import TextFile
from regraft.errors import RegraftError
from regraft.settings import TableOptions
from regraft.tasks.qa.data.forms import names
from regraft.tasks.qa.data.forms.base import HINT, Contents, QuestionRow, odd_rows

_INNER = ("data", "paragraphs", "qas")
_INHERITED = ("context", "document")


def read(path: str, display_name: str, options: TableOptions) -> Contents:
    file = TextFile(path, display_name, options.encoding)
    objects = json_lines.Objects(file, json.JSONDecoder(strict=False))
    objects.refuse_over(MAX_PACKED_ROWS)

    def records() -> Iterator[QuestionRow]:
        count = 0
        for line, value in objects:
            count += 1
            for row in _as_rows(value, display_name):
                yield from _records(row, {}, {}, f"{display_name}, line {line}", 0)
        if len(objects.odd) > count:
            Table([], "", odd=objects.odd).refuse_odd(display_name)
        yield from odd_rows(objects.odd)

    about = "MRQA" if '"detected_answers"' in file.start else "SQuAD"
    return Contents(about, records(), lambda: [*file.decoded.warnings(), *objects.warnings()])


def _as_rows(value: Any, display_name: str) -> list[Any]:
    """Returns a top-level value alone, or the rows of the data frame that it is."""
    if not isinstance(value, dict):
        return [value]
    if value.keys() == {"header"}:  # MRQA's first line
        return []
    header = value.get("columns")
    rows = value.get("data")
    if isinstance(header, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, header), row, strict=False)) for row in rows]
    kind = type(names.translate(value).get("question"))
    if kind not in (dict, list) or not all(isinstance(column, kind) for column in value.values()):
        return [value]
    columns = {name: cells if kind is dict else dict(enumerate(cells)) for name, cells in value.items()}
    first, *others = columns.values()
    if any(other.keys() != first.keys() for other in others):
        raise RegraftError(
            f'{display_name} holds columns of different lengths. Write it as rows, with orient="records".'
        )
    return [{name: cells[index] for name, cells in columns.items()} for index in first]


def _records(
    value: Any, outer: dict[str, Any], around: dict[str, Any], where: str, depth: int
) -> Iterator[QuestionRow]:
    """Yields the questions in an object. It inherits the fields `outer`, and the plain values `around`."""
    if not isinstance(value, dict) or depth > 4:
        raise RegraftError(f"{where} holds {json.dumps(value)[:40]} in place of an object.\n{HINT}")
    task = value.get("data") if "annotations" in value and "question" not in value else None
    if isinstance(task, dict) and "question" in names.roles(tuple(task)):
        value = {"id": value.get("id")} | task | _label_studio_answers(value["annotations"])
    fields = names.translate(value)
    if "context" not in value and outer.get("context") is not None:  # then a "text" here is no passage
        fields.pop("context", None)
    fields = outer | fields
    inner = next((key for key in _INNER if key in value), None)
    if inner and "question" not in value:
        items = value[inner] or []
        inherited = {role: fields[role] for role in _INHERITED if role in fields}
        around = around | {name: cell for name, cell in value.items() if isinstance(cell, str | int)}
        for item in items if isinstance(items, list) else [items]:
            yield from _records(item, inherited, around, where, depth + 1)
        return
    if "question" in value:  # ids are stored in records, so SQuAD's rows keep to SQuAD's keys for them
        fields["id"] = value.get("id", value.get("qid"))
    yield QuestionRow(fields, value | {name: cell for name, cell in around.items() if name not in value})


def _label_studio_answers(annotations: Any) -> dict[str, Any]:
    """Collects the marked spans. A task without one may be unanswerable or unfinished, so it gets no key."""
    spans = [
        result["value"]
        for annotation in objects_in(annotations)
        if not annotation.get("was_cancelled")
        for result in objects_in(annotation.get("result"))
        if isinstance(result.get("value"), dict) and "start" in result["value"]
    ]
    return {"answers": spans} if spans else {}

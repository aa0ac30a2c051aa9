"""Reads the JSON that Prodigy, doccano, spaCy and Label Studio write, with their marks for unusable rows."""

import collections
import dataclasses
import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from regraft.data.annotations import Object, counted, objects_in, set_aside
from regraft.data.listing import MAX_PACKED_ROWS
from regraft.data.tables import Table, json_lines, marks, one_hot
from regraft.spool import Spool
from regraft.tasks.text.data.formats.base import Asked, Start
from regraft.tasks.text.data.other_data import spans_error

# Gives an object with only the columns that matter, and why its row is left out, or "".
Convert = Callable[[Object], tuple[Object, str]]

_ANSWERS = ("accept", "reject", "ignore")
_PRODIGY_KEYS = ("answer", "options", "spans", "tokens", "config", "score", "priority")


def _read(asked: Asked, convert: Convert) -> Table:
    objects = json_lines.Objects(asked.text)
    objects.refuse_over(MAX_PACKED_ROWS)
    left_out = Spool[tuple[int, str]]()
    first = [line for line, _ in itertools.islice(json_lines.Objects(asked.text), 2)]
    is_one_line = len(set(first)) < len(first)

    def kept() -> Iterator[tuple[int, Any]]:
        for line, value in enumerate((value for _, value in objects), start=1) if is_one_line else objects:
            row, reason = convert(value) if isinstance(value, dict) else (value, "")
            if reason and asked.labelled:
                left_out.append((line, reason))
            else:
                yield line, row

    table = json_lines.table_of(kept(), asked.name, MAX_PACKED_ROWS)
    odd = Spool(heapq.merge(objects.odd, table.odd, left_out))
    table = dataclasses.replace(table, odd=odd, unit="row" if is_one_line else "line")
    return dataclasses.replace(table, decoded=asked.text.decoded, skipped=tuple(objects.warnings()))


def _distinct(asked: Asked, names_in: Callable[[Object], Any]) -> set[str]:
    """Returns the first two names that differ, which tells a task of yes and no from any other."""
    names = set[str]()
    for _, value in json_lines.Objects(asked.text):
        names.update(map(str, names_in(value) if isinstance(value, dict) else ()))
        if len(names) > 1:
            break
    return names


def is_prodigy(start: Start) -> bool:
    return start.mostly(lambda row: row.get("answer") in _ANSWERS and {"label", "accept", "spans"} & {*row})


def read_prodigy(asked: Asked) -> Table:
    """With one label throughout, "reject" is the other class. Otherwise it leaves the label unknown."""
    is_binary = len(_distinct(asked, lambda row: ["", "-"] if "accept" in row else [row.get("label")])) == 1

    def convert(value: Object) -> tuple[Object, str]:
        if asked.labelled and "spans" in value and not {"label", "accept"} & {*value}:
            raise spans_error(asked.name)
        unused = (*_PRODIGY_KEYS, "label") if "accept" in value else _PRODIGY_KEYS
        row = {name: item for name, item in value.items() if name not in unused and name[:1] != "_"}
        answer = value.get("answer", "accept")
        if answer == "reject" and is_binary:
            return row | {"label": f"not {value.get('label')}"}, ""
        how = "rejected" if answer == "reject" else "skipped"
        return row, "" if answer == "accept" else set_aside(how)

    return _read(asked, convert)


def is_doccano(start: Start) -> bool:
    def has_its_keys(row: Object) -> bool:
        is_own = "Comments" in row or isinstance(row.get("data"), str)
        return is_own and any(isinstance(row.get(name), list) for name in ("label", "cats"))

    return start.mostly(has_its_keys)


def read_doccano(asked: Asked) -> Table:
    """An empty list is a text that nobody labelled, unless --multi-label makes it one with no labels."""

    def convert(value: Object) -> tuple[Object, str]:
        labels = value.get("cats", value.get("label", value.get("labels")))
        row = {
            name: item
            for name, item in value.items()
            if name not in ("cats", "labels", "entities", "Comments")
        }
        return row | {"label": labels}, "" if labels or asked.options.multi_label else set_aside("skipped")

    return _read(asked, convert)


def _scores(value: Object) -> Object:
    return value["cats"] if isinstance(value.get("cats"), dict) else {}


def is_spacy(start: Start) -> bool:
    return start.mostly(_scores)


def _needed_categories(asked: Asked) -> set[str]:
    """Returns all the categories, if a text can have several and the file writes 0 for one that is absent."""
    names = set[str]()
    has_several = bool(asked.options.multi_label)
    has_zeros = False
    for _, value in json_lines.Objects(asked.text):
        scores = _scores(value) if isinstance(value, dict) else {}
        flags = [one_hot.flag(str(score)) for score in scores.values()]
        names.update(scores)
        has_several |= flags.count(True) > 1
        has_zeros |= False in flags
    is_told = marks.BLANK in (asked.options.missing_labels or "").split(",")
    return names if has_several and has_zeros and not is_told else set()


def read_spacy(asked: Asked) -> Table:
    """Each category has 0 or 1. With only one, 0 is the other class."""
    is_binary = len(_distinct(asked, _scores)) == 1
    needed = _needed_categories(asked)

    def convert(value: Object) -> tuple[Object, str]:
        flags = {name: one_hot.flag(str(score)) for name, score in _scores(value).items()}
        labels = [name if flag else f"not {name}" for name, flag in flags.items() if flag or is_binary]
        row = {name: item for name, item in value.items() if name not in ("cats", "tokens", "ents", "sents")}
        unsure = next(
            (f'has neither 0 nor 1 for "{name}"' for name, flag in flags.items() if flag is None), ""
        )
        if unknown := min(needed - flags.keys(), default=""):
            unsure = f'lacks "{unknown}", which may mean unsure; if it is absent, give --missing-labels=blank'
        return row | {"label": labels}, unsure if flags else set_aside("skipped")

    return _read(asked, convert)


def is_label_studio(start: Start) -> bool:
    def is_task(row: Object) -> bool:
        annotations = objects_in(row.get("annotations", row.get("completions")))
        return any("result" in annotation for annotation in annotations)

    return any(isinstance(row, dict) and is_task(row) for row in start.values)


def read_label_studio(asked: Asked) -> Table:
    """Each control is a column. The ground truth decides among annotations, or else over half of them."""

    def convert(task: Object) -> tuple[Object, str]:
        row = {"data": task.get("data"), "meta": task.get("meta") or {}}
        annotations = objects_in(task.get("annotations", task.get("completions")))
        done = counted(annotations)
        votes = collections.Counter(filter(None, map(_choices, done)))
        if not votes:
            results = (result for one in done for result in objects_in(one.get("result")))
            if asked.labelled and any(result.get("type") == "labels" for result in results):
                raise spans_error(asked.name)
            return row, "" if done and asked.options.multi_label else set_aside("skipped")
        ((chosen, count),) = votes.most_common(1)
        row |= {control: list(labels) for control, labels in chosen}
        return row, "" if 2 * count > votes.total() else set_aside("left undecided")

    return _read(asked, convert)


def _choices(annotation: Object) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Returns what an annotation chose, under the name of each control."""
    chosen = []
    for result in objects_in(annotation.get("result")):
        value = result["value"] if isinstance(result.get("value"), dict) else {}
        labels = value.get("choices") or value.get("taxonomy") or [value.get("rating")]
        if isinstance(labels, list) and any(labels) and "start" not in value:
            names = ("/".join(map(str, label)) if isinstance(label, list) else str(label) for label in labels)
            chosen.append((str(result.get("from_name", "label")), tuple(sorted(names))))
    return tuple(sorted(chosen))

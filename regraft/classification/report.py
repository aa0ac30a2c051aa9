"""A classifier's part of the report."""

import collections
import json
from collections.abc import Callable, Iterable
from typing import Any

from regraft import storage
from regraft.classification.audit.findings import Findings
from regraft.classification.records import Record, RecordFormat
from regraft.data import label_sets
from regraft.data.corrections import Corrections
from regraft.data.example_index import ExampleIndex
from regraft.evaluation import html
from regraft.evaluation.gallery import MOST_CONFIDENT, Gallery, GalleryItem
from regraft.evaluation.metrics import Metrics
from regraft.objectives import MULTI_LABEL, SINGLE_LABEL, objective_for
from regraft.records.manifest import Manifest

# A larger matrix cannot be read on a page, so its largest cells are listed instead.
_MAX_MATRIX_CLASSES = _LISTED_CELLS = 30
# Takes a record's data, any heat map, and the gallery. Returns `image`, a data URI, or else `text`.
Previewer = Callable[[Any, list[list[int]] | None, Gallery], dict[str, str]]
Key = tuple[str, str]  # an example's split and name


def section(evaluation: str, records: str, audited: str, form: RecordFormat, preview: Previewer) -> str:
    stored = Metrics.read(evaluation)
    metrics = stored.model_dump()
    findings = Findings.read(audited) if audited else None
    gallery = _gallery(evaluation, metrics)
    split = stored.split
    template, lay_out = _LAYOUTS[objective_for(stored)]
    values, shown = lay_out(metrics, gallery)
    wanted = {(split, example.file) for example in shown}
    doubts = findings.doubts if findings else []
    wanted |= {(row.split, row.file) for row in doubts}
    twins = Manifest.read(records).first_twins or (findings.twins if findings else [])
    for pair in twins:
        wanted |= {(pair.split, pair.file), (pair.its_split, pair.like)}
    record_of = _read(records, form, wanted)
    heats = {}
    for example in (example for example in shown if example.heat):
        heats[example.file, example.predicted] = preview(
            record_of[split, example.file].data, example.heat, gallery
        )
    changes = [((split, example.file), example.label, example.predicted) for example in shown]
    changes += [((row.split, row.file), row.label, row.suggested) for row in doubts]
    earlier = [correction.model_dump() for correction in Corrections.beside(records).corrections]
    return html.render(
        "regraft.classification",
        template,
        **metrics | values,
        noun=form.noun,
        previews={
            key: preview(one.data, None, gallery) | {"sha256": one.digest} for key, one in record_of.items()
        },
        heats=heats,
        corrections=_corrections(changes),
        shown=label_sets.shown,
        findings=findings,
        twin_pairs=twins,
        earlier_json=json.dumps(earlier),
    )


def _weakest(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Cuts a table that is too long to read."""
    if len(rows) <= html.MAX_CLASS_ROWS:
        return rows
    tested = (figures for figures in rows if figures["examples"])
    return sorted(tested, key=lambda figures: (figures["f1"], -figures["examples"]))[: html.FIRST_CLASS_ROWS]


def _of_classes(metrics: dict[str, Any], gallery: Gallery) -> tuple[dict[str, Any], list[GalleryItem]]:
    show_matrix = len(metrics["labels"]) <= _MAX_MATRIX_CLASSES
    cells = _cells(metrics, gallery, show_matrix)
    mistakes = [one for one in gallery.examples if one.label != one.predicted][:MOST_CONFIDENT]
    values = {"show_matrix": show_matrix, "cells": cells, "mistakes": mistakes}
    values["labels_json"] = json.dumps(metrics["labels"])
    shown = [*mistakes, *(example for cell in cells.values() for example in cell["examples"])]
    return values | {"per_class": _weakest(metrics["per_class"])}, shown


def _of_label_sets(metrics: dict[str, Any], gallery: Gallery) -> tuple[dict[str, Any], list[GalleryItem]]:
    mistakes = collections.defaultdict(list)
    for example in gallery.examples:
        is_miss = example.predicted in label_sets.members(example.label)
        mistakes[example.predicted, "misses" if is_miss else "false_alarms"].append(example)
    values = {"mistakes": dict(mistakes), "per_label": _weakest(metrics["per_label"]), "labels_json": "[]"}
    return values, gallery.examples


_LAYOUTS = {SINGLE_LABEL: ("classes.html", _of_classes), MULTI_LABEL: ("label_sets.html", _of_label_sets)}


def _corrections(changes: Iterable[tuple[Key, str, str]]) -> dict[Key, dict[str, str]]:
    """Offers to add or remove each label that an example is shown for. Returns the new sets."""
    offers = collections.defaultdict[Key, dict[str, str]](dict)
    for key, label_set, label in (change for change in changes if label_sets.is_set(change[1])):
        names = set(label_sets.members(label_set))
        new = label_sets.shown(label_sets.of(names ^ {label})) or label_sets.JOINER
        offers[key][f"{'remove' if label in names else 'add'} {label}"] = new
    return dict(offers)


def _gallery(evaluation: str, metrics: dict[str, Any]) -> Gallery:
    """An evaluation that an earlier release wrote has only its most confident mistakes."""
    if storage.is_file(f"{evaluation}/{Gallery.FILE}"):
        return Gallery.read(evaluation)
    return Gallery(examples=[GalleryItem(**mistake) for mistake in metrics.get("confident_mistakes", ())])


def _cells(metrics: dict[str, Any], gallery: Gallery, whole: bool) -> dict[tuple[int, int], dict[str, Any]]:
    """Returns the matrix's cells that are not 0, or else its largest confusions, each with its examples."""
    labels = metrics["labels"]
    examples = collections.defaultdict(list)
    for example in gallery.examples:
        examples[example.label, example.predicted].append(example)
    counts = metrics.get("confusion_cells") or [
        (row, column, count)
        for row, counts in enumerate(metrics["confusion_matrix"])
        for column, count in enumerate(counts)
        if count
    ]
    if not whole:
        confusions = (cell for cell in counts if cell[0] != cell[1])
        counts = sorted(
            confusions, key=lambda cell: (-cell[2], not examples[labels[cell[0]], labels[cell[1]]])
        )
    return {
        (row, column): {"count": count, "examples": examples[labels[row], labels[column]]}
        for row, column, count in counts[: None if whole else _LISTED_CELLS]
    }


def _read(records: str, form: RecordFormat, wanted: set[Key]) -> dict[Key, Record]:
    manifest = Manifest.read(records)
    index = ExampleIndex.read(records)
    record_of = dict[Key, Record]()
    for split in {split for split, _ in wanted}:
        positions = [n for n, one in enumerate(index.examples(split)) if (split, one.name) in wanted]
        record_of |= {(split, one.name): one for _, one in form.read_at(records, manifest, split, positions)}
    return record_of

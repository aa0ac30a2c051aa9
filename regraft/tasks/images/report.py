"""The image task's part of the report."""

import collections
import json
from typing import Any

from regraft import storage
from regraft.data.corrections import Corrections
from regraft.data.example_index import ExampleIndex
from regraft.evaluation import html
from regraft.evaluation.gallery import MOST_CONFIDENT, Gallery, Shown
from regraft.evaluation.metrics import Metrics
from regraft.records.manifest import Manifest
from regraft.tasks.images import thumbnails
from regraft.tasks.images.data.records import read_at
from regraft.tasks.images.features.audit_findings import Findings

# A larger matrix cannot be read on a page, so its largest cells are listed instead.
_MAX_MATRIX_CLASSES = _LISTED_CELLS = 30


def section(evaluation: str, records: str, audited: str) -> str:
    metrics = Metrics.read(evaluation).model_dump()
    labels, per_class, split = metrics["labels"], metrics["per_class"], metrics["split"]
    findings, gallery = Findings.read(audited) if audited else None, _gallery(evaluation, metrics)
    show_matrix = len(labels) <= _MAX_MATRIX_CLASSES
    cells = _cells(metrics, gallery, show_matrix)
    mistakes = [example for example in gallery.examples if example.label != example.predicted][
        :MOST_CONFIDENT
    ]
    shown = [*mistakes, *(example for cell in cells.values() for example in cell["examples"])]
    wanted = {(split, example.file) for example in shown}
    if findings:
        wanted |= {(row.split, row.file) for row in findings.doubts}
        wanted |= {(pair.split, pair.file) for pair in findings.twins}
        wanted |= {(pair.its_split, pair.like) for pair in findings.twins}
    heat = {(split, example.file): example.heat for example in shown if example.heat}
    if len(labels) > html.MAX_CLASS_ROWS:
        tested = (figures for figures in per_class if figures["examples"])
        weakest = sorted(tested, key=lambda figures: (figures["f1"], -figures["examples"]))
        metrics["per_class"] = weakest[: html.FIRST_CLASS_ROWS]
    earlier = [correction.model_dump() for correction in Corrections.beside(records).corrections]
    return html.render(
        "regraft.tasks.images",
        "report.html",
        **metrics,
        pictures=_pictures(records, wanted, heat, gallery),
        findings=findings,
        show_matrix=show_matrix,
        cells=cells,
        mistakes=mistakes,
        labels_json=json.dumps(labels),
        earlier_json=json.dumps(earlier),
    )


def _gallery(evaluation: str, metrics: dict[str, Any]) -> Gallery:
    """An evaluation that an earlier release wrote has only its most confident mistakes."""
    if storage.is_file(f"{evaluation}/{Gallery.FILE}"):
        return Gallery.read(evaluation)
    return Gallery(examples=[Shown(**mistake) for mistake in metrics["confident_mistakes"]])


def _cells(metrics: dict[str, Any], gallery: Gallery, whole: bool) -> dict[tuple[int, int], dict[str, Any]]:
    """Returns the matrix's cells that are not 0, or else its largest confusions, each with its examples."""
    labels, examples = metrics["labels"], collections.defaultdict(list)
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


def _pictures(
    records: str, wanted: set[tuple[str, str]], heat: dict[tuple[str, str], Any], gallery: Gallery
) -> dict[tuple[str, str], dict[str, str]]:
    """Returns the thumbnail, the hash and any heat map of each example, by its split and its name."""
    manifest, index, pictures = Manifest.read(records), ExampleIndex.read(records), {}
    for split in {split for split, _ in wanted}:
        positions = [n for n, (name, _, _) in enumerate(index.splits[split]) if (split, name) in wanted]
        for _, record in read_at(records, manifest, split, positions):
            grid = heat.get((split, record.name))
            pictures[split, record.name] = {
                "image": thumbnails.plain(record.data),
                "heat": thumbnails.with_heat(record.data, grid, gallery.crop, gallery.squeezed)
                if grid
                else "",
                "sha256": record.digest,
            }
    return pictures

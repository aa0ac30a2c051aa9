"""The image task's part of the report."""

import io
from collections.abc import Iterator

from PIL import Image

from regraft.data.example_index import ExampleIndex
from regraft.evaluation import html
from regraft.evaluation.metrics import Metrics
from regraft.records.manifest import Manifest
from regraft.records.streaming import ShardReader, Span
from regraft.tasks.images.data.records import ImageRecord, parse
from regraft.tasks.images.features.audit_findings import Findings

# A larger matrix cannot be read on a page, so its largest cells are listed instead.
_MAX_MATRIX_CLASSES = 30
_THUMBNAIL_SIDE = 240


def section(evaluation: str, records: str, audited: str) -> str:
    metrics, manifest = Metrics.read(evaluation).model_dump(), Manifest.read(records)
    findings = Findings.read(audited) if audited else None
    wanted = {(metrics["split"], mistake["file"]) for mistake in metrics["confident_mistakes"]}
    if findings:
        wanted |= {(row.split, row.file) for row in findings.doubts}
        wanted |= {(pair.split, pair.file) for pair in findings.twins}
        wanted |= {(pair.its_split, pair.like) for pair in findings.twins}
    thumbnails = {
        (split, record.name): _thumbnail(record.data)
        for split in {split for split, _ in wanted}
        for record in _named(records, manifest, split, {name for other, name in wanted if other == split})
    }
    labels, per_class = metrics["labels"], metrics["per_class"]
    cells = metrics.get("confusion_cells") or [
        (truth, predicted, count)
        for truth, row in enumerate(metrics["confusion_matrix"])
        for predicted, count in enumerate(row)
    ]
    confusions = [
        (labels[row], labels[column], count) for row, column, count in cells if count and row != column
    ]
    if len(labels) > html.MAX_CLASS_ROWS:
        tested = (figures for figures in per_class if figures["examples"])
        metrics["per_class"] = sorted(tested, key=lambda f: (f["f1"], -f["examples"]))[
            : html.FIRST_CLASS_ROWS
        ]
    return html.render(
        "regraft.tasks.images",
        "report.html",
        **metrics,
        thumbnails=thumbnails,
        findings=findings,
        show_matrix=len(labels) <= _MAX_MATRIX_CLASSES,
        confusions=sorted(confusions, key=lambda cell: -cell[2]),
    )


def _named(records: str, manifest: Manifest, split: str, names: set[str]) -> Iterator[ImageRecord]:
    """Yields the records of these names, and fetches only the shards that hold them."""
    entries = ExampleIndex.read(records).splits[split]
    positions = [position for position, (name, _, _) in enumerate(entries) if name in names]
    spans: dict[str, Span] = {}
    for position in positions:
        for span in manifest.split(split).spans(position, position + 1):
            spans[span.file] = span._replace(start=spans.get(span.file, span).start)
    images = (parse(record, len(manifest.labels)) for record in ShardReader(records).read([*spans.values()]))
    return (image for image in images if image.name in names)


def _thumbnail(data: bytes) -> str:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return html.data_uri(buffer.getvalue(), "image/jpeg")

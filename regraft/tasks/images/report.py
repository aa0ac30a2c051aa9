"""The image task's part of the report."""

import io

from PIL import Image

from regraft.evaluation import html
from regraft.evaluation.metrics import Metrics
from regraft.records.manifest import Manifest
from regraft.tasks.images.data.records import read_split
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
        for record in read_split(records, manifest, split)
        if (split, record.name) in wanted
    }
    labels = metrics["labels"]
    confusions = [
        (labels[truth], labels[predicted], count)
        for truth, row in enumerate(metrics["confusion_matrix"])
        for predicted, count in enumerate(row)
        if count and truth != predicted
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


def _thumbnail(data: bytes) -> str:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return html.data_uri(buffer.getvalue(), "image/jpeg")

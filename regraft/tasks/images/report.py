"""The image classifier's part of the report."""

import numpy as np

from regraft.classification import report
from regraft.evaluation.gallery import Gallery
from regraft.tasks.images import decoding, thumbnails
from regraft.tasks.images.data.records import FORMAT


def section(evaluation: str, records: str, findings: str) -> str:
    return report.section(evaluation, records, findings, FORMAT, _picture)


def _picture(data: bytes, heat: list[list[int]] | None, gallery: Gallery) -> dict[str, str]:
    if heat:
        box = thumbnails.seen_box(decoding.open_header(data).size, gallery.crop, gallery.squeezed)
        return {"image": thumbnails.with_heat(data, np.array(heat) / 100, box)}
    return {"image": thumbnails.plain(data)}

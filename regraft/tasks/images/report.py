"""The image classifier's part of the report."""

from regraft.classification import report
from regraft.evaluation.gallery import Gallery
from regraft.tasks.images import thumbnails
from regraft.tasks.images.data.records import FORMAT


def section(evaluation: str, records: str, findings: str) -> str:
    return report.section(evaluation, records, findings, FORMAT, _picture)


def _picture(data: bytes, heat: list[list[int]] | None, gallery: Gallery) -> dict[str, str]:
    if heat:
        return {"image": thumbnails.with_heat(data, heat, gallery.crop, gallery.squeezed)}
    return {"image": thumbnails.plain(data)}

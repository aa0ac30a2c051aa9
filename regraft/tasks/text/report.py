"""The text classifier's part of the report."""

from regraft.classification import report
from regraft.tasks.text.data.records import FORMAT
from regraft.tasks.text.value import shown


def section(evaluation: str, records: str, findings: str) -> str:
    return report.section(evaluation, records, findings, FORMAT, lambda text, *_: {"text": shown(text)})

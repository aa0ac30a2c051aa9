"""The audit_data step: finds label issues from frozen features. Training ignores it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from regraft import progress, storage
from regraft.classification.audit.findings import Findings, LabelIssue
from regraft.classification.audit.labels import check_labels, likeliest_missing
from regraft.classification.features import Features, read_rows
from regraft.classification.heads.head import ngram_rows
from regraft.classification.heads.vector_file import UnitVectors
from regraft.classification.limits import MAX_AUDITED_EXAMPLES
from regraft.data import kept_columns, label_sets
from regraft.data.example_index import ExampleIndex
from regraft.errors import plural
from regraft.escaping import csv_bytes, write_csv
from regraft.evaluation.run_outputs import MISLABELLED
from regraft.objectives import MULTI_LABEL, SINGLE_LABEL, objective_for
from regraft.spool import Spool
from regraft.storage import outputs

_MAX_REPORTED = 12
# With several labels, the audit holds a byte for each example and label.
_MAX_TARGET_BYTES = 200_000_000
_LIKELY = 0.5
# On average. With --classes there may be fewer, which cannot vouch for each other.
_FEWEST_OF_A_CLASS = 4
_UNCOUNTED = "Cannot tell how many are mislabelled"
# N-grams times classes. Their folds then take about ten seconds.
_MAX_NGRAM_WORK = 60_000_000


class _LabelAudit(NamedTuple):
    ranking: np.ndarray  # the examples, the most doubtful first
    cells: Callable[[int], tuple]  # an example's fields of `LabelIssue`, from `label` on
    shown: int  # how many the report shows
    counts: dict[str, Any]  # fields of `Findings`
    summary: str


def audit(folder: str, out: str) -> Findings:
    features = Features.read(folder)
    objective = objective_for(features)
    names = features.labels
    total = sum(split.records for split in features.in_scope.values())
    if features.made_from.reading.classes and total < _FEWEST_OF_A_CLASS * len(names):
        return _not_audited(total, out)
    limit = min(MAX_AUDITED_EXAMPLES, _MAX_TARGET_BYTES // objective.targets([[0]], len(names)).nbytes)
    # Each split's order is random, so its first examples are a sample.
    sizes = {
        name: min(split.records, split.records * limit // total) for name, split in features.in_scope.items()
    }
    split_names = list(sizes)
    splits = np.repeat(np.arange(len(sizes), dtype=np.int8), list(sizes.values()))
    files = list[str]()
    own_labels = Spool[Sequence[int]]()
    ngrams = list[np.ndarray]()
    keeps_ngrams = 0 < features.ngrams * len(splits) * max(len(names), 3) <= _MAX_NGRAM_WORK
    if len(splits) < total:
        progress.note(f"The audit covers a sample of {len(splits):,} of the {total:,} {features.noun}s")

    def read() -> Iterator[np.ndarray]:
        for split in filter(sizes.get, sizes):
            rows = read_rows(folder, features, split)
            for row in itertools.islice(rows, sizes[split]):
                own_labels.append(row.labels)
                files.append(row.name)
                ngrams.extend([row.ngrams] * keeps_ngrams)
                yield row.vector
            next(rows, None)  # so that the last shard's count is checked too

    vectors = UnitVectors(read())
    labels = objective.targets(own_labels, len(names))
    doubts = _LABEL_AUDITS[objective](vectors, labels, names, ngram_rows(ngrams) if ngrams else None)
    if features.ngrams_only and not ngrams and objective is SINGLE_LABEL:
        doubts = doubts._replace(counts=doubts.counts | {"countable": False}, summary=_UNCOUNTED)

    def ranked() -> Iterator[tuple]:
        return ((files[n], split_names[splits[n]], *doubts.cells(n)) for n in doubts.ranking)

    issues = list(itertools.islice((row for row in ranked() if row[2] != row[3]), doubts.shown))
    findings = Findings(
        images=len(files),
        sampled_from=total if len(files) < total else None,
        **doubts.counts,
        doubts=[LabelIssue.of(row) for row in issues],
    )
    rows = ((*row[:2], label_sets.shown(row[2]), *row[3:]) for row in ranked())
    examples = ExampleIndex.read(folder) if features.kept else ExampleIndex(splits={})
    kept = [
        one.kept for split, size in sizes.items() for one in itertools.islice(examples.examples(split), size)
    ]
    cells = zip(rows, (kept[n] if kept else None for n in doubts.ranking), strict=True)
    with outputs.staged(out, Findings.FILE) as staging:
        with storage.open_write(f"{staging}/{MISLABELLED}") as file:
            write_csv(file, *kept_columns.table(list(LabelIssue.model_fields), cells, features.kept))
        findings.write(staging)
    progress.note(doubts.summary)
    return findings


def _not_audited(examples: int, out: str) -> Findings:
    findings = Findings(
        images=examples, doubted=0, doubted_interval=(0, examples), countable=False, doubts=[]
    )
    with outputs.staged(out, Findings.FILE) as staging:
        storage.write_bytes(f"{staging}/{MISLABELLED}", csv_bytes(list(LabelIssue.model_fields), []))
        findings.write(staging)
    return findings


def _wrong_labels(
    vectors: UnitVectors, labels: np.ndarray, names: list[str], ngrams: sparse.csr_array | None
) -> _LabelAudit:
    check = check_labels(vectors, labels, len(names), ngrams)
    figures = np.c_[check.confidence, special.expit(check.log_odds)].round(4)
    low, high = check.interval
    estimate = f"{plural(check.wrong, 'label')} to check (an estimate; 95% interval {low:,} to {high:,})"
    return _LabelAudit(
        check.ranking(),
        lambda n: (names[labels[n]], names[check.suggested[n]], *figures[n].tolist()),
        min(high, _MAX_REPORTED),
        {"doubted": check.wrong, "doubted_interval": check.interval, "countable": check.countable},
        estimate if check.countable else _UNCOUNTED,
    )


def _missing_labels(
    vectors: UnitVectors, labels: np.ndarray, names: list[str], ngrams: sparse.csr_array | None
) -> _LabelAudit:
    suggested, probabilities = likeliest_missing(vectors, labels)
    likely = int((probabilities > _LIKELY).sum())

    def cells(n: int) -> tuple:
        given = label_sets.of(names[column] for column in np.flatnonzero(labels[n]))
        return given, names[suggested[n]] if probabilities[n] else "", round(float(probabilities[n]), 4), None

    return _LabelAudit(
        np.argsort(-probabilities, kind="stable"),
        cells,
        min(likely, _MAX_REPORTED),
        {"format_version": 2, "doubted": likely, "countable": False},
        f"{plural(likely, 'example')} may lack a label",
    )


_LABEL_AUDITS = {SINGLE_LABEL: _wrong_labels, MULTI_LABEL: _missing_labels}

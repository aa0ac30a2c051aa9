"""Collects a classifier's probabilities for a split, and scores, lists and samples them."""

import array
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from regraft import storage
from regraft.data import kept_columns, label_sets
from regraft.data.kept_columns import Cells
from regraft.errors import RegraftError, join_first
from regraft.escaping import write_csv
from regraft.evaluation import gallery
from regraft.evaluation.abstention import Given
from regraft.evaluation.gallery import GalleryItem
from regraft.evaluation.metrics import Confusion, Evaluation, Scorer
from regraft.model_card import Decisions, ModelCard
from regraft.objectives import class_scores, label_scores
from regraft.objectives.class_scores import BALANCED_ACCURACY, ClassRows
from regraft.objectives.label_scores import LabelRows
from regraft.records.manifest import Manifest

PREDICTIONS = "predictions.csv"
_MISTAKES_OF_A_KIND = 5
# With several labels, scoring holds a probability for each example and label.
MAX_LABELS = 2000
MAX_SCORES = 20_000_000
# Takes the examples for the report, each after its position in the split, and the folder to write in.
GalleryWriter = Callable[[list[tuple[int, GalleryItem]], str], None]


def map_to_model_labels(labels: list[str], card: ModelCard) -> dict[str, str]:
    """Maps the data's labels to the model's. The data may have their numbers, or all in another case."""
    aliases = {str(number): label for label, number in card.made_from.source_ids.items()}
    if not set(labels) & set(card.labels):
        folded = {label.casefold(): label for label in card.labels}
        aliases |= {label: folded[label.casefold()] for label in labels if label.casefold() in folded}
    names = {label: label if label in card.labels else aliases.get(label, label) for label in labels}
    if not set(names.values()) & set(card.labels):
        raise RegraftError(
            f"The data's labels ({join_first(labels)}) are none of the model's ({join_first(card.labels)}).\n"
            "Check --label-column, or name numeric labels with --label-names."
        )
    return names


class Results(ABC):
    """The data decides whether an example has one label or any number, so that any two models compare.

    Attributes:
        groups: A key for each example, the same for those that may be right or wrong together.
        gain: How much better the model is expected to be than the heads that stand in for it.
        kept: For each example, the user's cells that its row carries.
    """

    groups: Sequence[str] = ()
    gain = 0.0
    kept: Sequence[Cells] = ()

    def __init__(self, manifest: Manifest, card: ModelCard) -> None:
        self._manifest = manifest
        self._stored_labels = card.labels
        self._card = card = card.renamed(manifest.reading.label_map)
        names = map_to_model_labels(manifest.labels, card)
        self._in_data = [names[label] for label in manifest.labels]
        self._labels = sorted({*self._in_data, *card.labels})
        self._files: list[str] = []

    @abstractmethod
    def add(
        self, name: str, labels: Sequence[int], probabilities: np.ndarray, by: Decisions | None = None
    ) -> None:
        """Takes the next example with its labels' indices, and the probability of each label of the model.

        `by` is that of a fold's head, if the probabilities are. Examples that are out of scope come last.
        """

    def _groups_at(self, positions: Sequence[int]) -> list[str]:
        return [self.groups[n] for n in positions] if self.groups else []

    @abstractmethod
    def score(self, positions: Sequence[int]) -> Evaluation: ...

    @abstractmethod
    def _table(self, order: Sequence[int]) -> tuple[Sequence[str], Iterator[Sequence[object]]]:
        """Returns the header of predictions.csv, and the rows of the examples at some positions."""

    @abstractmethod
    def _shown(self, positions: Sequence[int]) -> list[tuple[int, GalleryItem]]: ...

    def score_all(self) -> Evaluation:
        return self.score(range(len(self._files)))

    def write(self, out: str) -> None:
        order = sorted(range(len(self._files)), key=self._files.__getitem__)
        header, rows = self._table(order)
        cells = zip(rows, (self.kept[n] if self.kept else None for n in order), strict=True)
        with storage.open_write(f"{out}/{PREDICTIONS}") as file:
            write_csv(file, *kept_columns.table(header, cells, self._manifest.kept))

    def scorer(self, write_gallery: GalleryWriter) -> Scorer:
        def write(positions: Sequence[int], folder: str) -> None:
            write_gallery(self._shown(positions), folder)

        return lambda positions: dataclasses.replace(
            self.score(positions), write_gallery=functools.partial(write, positions)
        )

    def _warning(self, present: set[str]) -> str:
        unknown = join_first(sorted(present - set(self._card.labels)))
        return unknown and f"the model does not know these classes, so they count as wrong: {unknown}."


class SingleLabelResults(Results):
    _COLUMNS = ("file", "label", "predicted", "probability")

    def __init__(self, manifest: Manifest, card: ModelCard) -> None:
        super().__init__(manifest, card)
        self._rows: list[tuple[str, str, str, float]] = []
        self._answered = bytearray()
        self._strangers: list[int] = []  # their positions

    def add(
        self, name: str, labels: Sequence[int], probabilities: np.ndarray, by: Decisions | None = None
    ) -> None:
        best = int(probabilities.argmax())
        self._answered.append(not (by or self._card).abstains(self._stored_labels[best], probabilities[best]))
        if not labels:
            self._strangers.append(len(self._rows))
        truth = self._in_data[labels[0]] if labels else self._manifest.reading.settings["none_label"]
        self._files.append(name)
        self._rows.append((name, truth, self._card.labels[best], float(probabilities[best])))

    def _table(self, order: Sequence[int]) -> tuple[Sequence[str], Iterator[Sequence[object]]]:
        if not self._card.abstention:
            return self._COLUMNS, (self._rows[n] for n in order)
        rows = ((*self._rows[n], str(not self._answered[n]).lower()) for n in order)
        return (*self._COLUMNS, "abstained"), rows

    def _given(self, position: int) -> Given:
        _, truth, predicted, confidence = self._rows[position]
        return Given(predicted, confidence, truth == predicted, bool(self._answered[position]))

    def _shown(self, positions: Sequence[int]) -> list[tuple[int, GalleryItem]]:
        _, labels, predicted, confidence = zip(*(self._rows[n] for n in positions), strict=True)
        chosen = (positions[n] for n in gallery.choose(labels, predicted, confidence))
        return [(n, GalleryItem.model_validate(self._named(self._rows[n]))) for n in chosen]

    def _named(self, row: Sequence[object]) -> dict[str, object]:
        return dict(zip(self._COLUMNS, row, strict=True))

    def score(self, positions: Sequence[int]) -> Evaluation:
        rows = [self._rows[n] for n in positions]
        measure = self._card.measure
        truth = [row[1] for row in rows]
        predicted = [row[2] for row in rows]
        scored = ClassRows.of(truth, predicted, [row[3] for row in rows]).grouped(self._groups_at(positions))
        scores = class_scores.score(truth, predicted, self._labels, scored.worth(), self.gain)
        wrong = sorted((row for row in rows if row[1] != row[2]), key=lambda row: -row[3])
        mistakes = list(map(self._named, wrong[: gallery.MOST_CONFIDENT]))
        return Evaluation(
            scores.model_dump() | {"confident_mistakes": mistakes},
            scores.summary(balanced=measure == BALANCED_ACCURACY.name),
            Confusion(scores.labels, scores.confusion_matrix) if scores.confusion_matrix else None,
            scored,
            self._warning(set(truth)),
            format_version=2 if scores.confusion_cells else 1,
            given=list(map(self._given, positions)),
            strangers=[self._given(n)._replace(is_right=False) for n in self._strangers],
        )


class MultiLabelResults(Results):
    def __init__(self, manifest: Manifest, card: ModelCard) -> None:
        super().__init__(manifest, card)
        self._columns = {label: n for n, label in enumerate(self._labels)}
        self._model_columns = [self._columns[label] for label in self._card.labels]
        self._is_kept = np.array(
            [bool(manifest.reading.label_map.get(label, label)) for label in card.labels]
        )
        self._truth = bytearray()
        self._predicted = bytearray()
        self._probabilities = array.array("f")

    def add(
        self, name: str, labels: Sequence[int], probabilities: np.ndarray, by: Decisions | None = None
    ) -> None:
        self._files.append(name)
        refuse_too_many_scores(len(self._files), len(self._labels))
        truth, predicted, row = (np.zeros(len(self._labels), kind) for kind in (bool, bool, np.float32))
        truth[[self._columns[self._in_data[n]] for n in labels]] = True
        # A model for one label gives its likeliest.
        thresholds = np.array((by or self._card).thresholds or probabilities.max())
        # Labels that were merged share a column.
        np.logical_or.at(predicted, self._model_columns, (probabilities >= thresholds) & self._is_kept)
        np.maximum.at(row, self._model_columns, probabilities.astype(np.float32))
        self._truth += truth.tobytes()
        self._predicted += predicted.tobytes()
        self._probabilities.frombytes(row.tobytes())

    def _rows(self, positions: Sequence[int]) -> LabelRows:
        stored = (self._truth, bool), (self._predicted, bool), (self._probabilities, np.float32)
        shape = (len(self._files), len(self._labels))
        rows = list(positions)
        return LabelRows.of(
            self._labels, *(np.frombuffer(data, kind).reshape(shape)[rows] for data, kind in stored)
        )

    def _set(self, row: np.ndarray) -> str:
        return label_sets.of(self._labels[n] for n in np.flatnonzero(row))

    def _table(self, order: Sequence[int]) -> tuple[Sequence[str], Iterator[Sequence[object]]]:
        ordered = self._rows(order)
        rows = (
            (self._files[n], *(label_sets.shown(self._set(x)) for x in sets), *(f"{p:.6f}" for p in row))
            for n, *sets, row in zip(
                order, ordered.truth, ordered.predicted, ordered.probabilities, strict=True
            )
        )
        return ("file", "labels", "predicted", *(f"probability_{label}" for label in self._labels)), rows

    def _shown(self, positions: Sequence[int]) -> list[tuple[int, GalleryItem]]:
        rows = self._rows(positions)
        return [
            (
                positions[row],
                GalleryItem(
                    file=self._files[positions[row]],
                    label=self._set(rows.truth[row]),
                    predicted=self._labels[column],
                    probability=float(rows.probabilities[row, column]),
                ),
            )
            for row, column in _worst_mistakes(rows)
        ]

    def score(self, positions: Sequence[int]) -> Evaluation:
        rows = self._rows(positions).grouped(self._groups_at(positions))
        thresholds = dict(zip(self._card.labels, self._card.thresholds or (), strict=False))
        metrics = label_scores.score(rows, [thresholds.get(label) for label in self._labels], self.gain)
        warning = self._warning(set(label_sets.members(self._set(rows.truth.sum(axis=0)))))
        return Evaluation(metrics, label_scores.summary(metrics), None, rows, warning, format_version=3)


def _worst_mistakes(rows: LabelRows) -> list[tuple[int, int]]:
    """Returns where each label's worst misses and false alarms lie, the weakest labels first."""
    chosen = []
    for column in np.argsort(rows.counts().f1(np.ones((1, len(rows))))[0], kind="stable").tolist():
        truth = rows.truth[:, column]
        predicted = rows.predicted[:, column]
        for is_wrong, sign in ((truth & ~predicted, 1), (predicted & ~truth, -1)):
            wrong = np.flatnonzero(is_wrong)
            order = np.argsort(sign * rows.probabilities[wrong, column], kind="stable")
            chosen += [(row, column) for row in wrong[order[:_MISTAKES_OF_A_KIND]].tolist()]
    return chosen[: gallery.MAX_ITEMS]


def refuse_too_many_scores(examples: int, labels: int) -> None:
    """Raises past the size at which examples with several labels can be scored."""
    if labels > MAX_LABELS:
        raise RegraftError(
            f"The data has {labels:,} labels. With several to an example, the limit is {MAX_LABELS:,}.\n"
            "Leave out the rarest, or check --label-column and --label-separator."
        )
    if examples * labels > MAX_SCORES:
        raise RegraftError(
            f"With {labels:,} labels, at most {MAX_SCORES // labels:,} examples can be scored, and there "
            f"are {examples:,}.\nScore a part of them, as with --split 98/1/1."
        )

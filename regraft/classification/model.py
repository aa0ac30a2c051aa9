"""The part of a trained classifier that does not depend on its input."""

import functools
import itertools
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from regraft import progress
from regraft.classification.embedder import CachedEmbedder
from regraft.classification.records import Record, RecordFormat
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TEST, UNSPLIT
from regraft.evaluation.gallery import Gallery, GalleryItem
from regraft.evaluation.metrics import Scorer
from regraft.evaluation.reference import Reference
from regraft.evaluation.scope import Scope
from regraft.model_card import Lineage, ModelCard
from regraft.objectives import objective_for
from regraft.objectives.calibration import Calibration
from regraft.objectives.folds import Folds
from regraft.objectives.formatters import ModelOutput
from regraft.records.manifest import NONE_TEST, Manifest
from regraft.storage.feature_cache import FeatureCache


class Classifier(ABC):
    record_format: RecordFormat

    def __init__(self, folder: str) -> None:
        self.card = ModelCard.read(folder)
        self.objective = objective_for(self.card)
        self.reference = Reference.read(folder)
        self.scope = Scope.beside(self.card, folder)
        self._folder = folder
        self._folds: Folds | None = None

    def use_folds(self) -> None:
        if Lineage.inherited(self._folder).head_only:
            self._folds = Folds.read(self._folder)

    @abstractmethod
    def _embedder(self, count: int, cache: FeatureCache) -> CachedEmbedder: ...

    @abstractmethod
    def _logits_of(self, vector: np.ndarray, data: Any) -> np.ndarray:
        """Returns a row of logits, given an example's features and its record's data."""

    @abstractmethod
    def write_network(
        self, calibration: Calibration, card: ModelCard, scope: Scope | None, folder: str
    ) -> None:
        """Writes the network's files with its logits calibrated anew, for a model that `card` describes."""

    def last_block(self, vectors: np.ndarray) -> np.ndarray:
        """Returns the part of some features by which an input is told to be unfamiliar."""
        return vectors

    def _probabilities(self, logits: np.ndarray, features: np.ndarray) -> np.ndarray:
        probabilities = self.objective.probabilities(logits)
        return (
            probabilities * self.scope.chance_of(logits, features)[:, None] if self.scope else probabilities
        )

    def outputs(
        self, records: str, split: str, cache: FeatureCache, limit: int | None = None
    ) -> Iterator[tuple[Record, np.ndarray, np.ndarray]]:
        """Yields each record of a split, or its first `limit`, with a row of logits and one of features."""
        manifest = Manifest.read(records)
        count = min(manifest.split(split).records, limit or sys.maxsize)
        with progress.meter("Scoring", count):
            for record, vector in self._embedder(count, cache).each(
                itertools.islice(self.record_format.read_split(records, manifest, split), limit)
            ):
                # One at a time, so that no score's last digits depend on the other examples.
                yield record, self._logits_of(vector, record.data), self.last_block(vector[None])

    def _answers(self, logits: np.ndarray, features: np.ndarray) -> Iterator[ModelOutput]:
        """Yields each input's prediction, unfamiliarity and features, and advances the progress meter."""
        scores = self.reference.unfamiliarity(features).tolist() if self.reference else [None] * len(logits)
        progress.advance(len(logits))
        for row, score, vector in zip(self._probabilities(logits, features), scores, features, strict=True):
            yield ModelOutput(self.objective.prediction(self.card, row, score), score, vector)

    def evaluate(self, records: str, split: str, out: str, cache: FeatureCache) -> Scorer:
        """Predicts a split of the records, and writes predictions.csv into `out`."""
        manifest = Manifest.read(records)
        index = ExampleIndex.read(records)
        results = objective_for(manifest).results(manifest, self.card)
        results.groups = list(index.group_keys(split) or ())
        results.kept = kept = [example.kept for example in index.examples(split)]
        for record, logits, features in self.outputs(records, split, cache):
            if self._folds and record.digest in self._folds.predictions:
                results.add(record.name, record.labels, *self._folds.prediction(record.digest))
                results.gain = self._folds.gain
            else:
                results.add(record.name, record.labels, self._probabilities(logits, features)[0])
        if split in (TEST, UNSPLIT) and NONE_TEST in manifest.splits:
            seen = set(index.digests(NONE_TEST)).intersection(Lineage.inherited(self._folder).examples)
            strangers = zip(index.examples(NONE_TEST), self.outputs(records, NONE_TEST, cache), strict=True)
            for example, (record, logits, features) in strangers:
                if record.digest not in seen:
                    results.add(record.name, [], self._probabilities(logits, features)[0])
                    kept.append(example.kept)
        results.write(out)
        return results.scorer(functools.partial(self.write_gallery, records, split))

    def write_gallery(
        self, records: str, split: str, shown: list[tuple[int, GalleryItem]], folder: str
    ) -> None:
        """Writes the examples that the report shows, each given after its position in the split."""
        Gallery(examples=[item for _, item in shown]).write(folder)


def likeliest(prediction: Any) -> tuple[str, float]:
    """Returns a prediction's likeliest label, whatever its thresholds, and the probability of that."""
    return max(prediction.probabilities.items(), key=operator.itemgetter(1))

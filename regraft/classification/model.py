"""The part of a trained classifier that does not depend on its input."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from regraft import progress
from regraft.classification.embedder import CachedEmbedder
from regraft.classification.records import RecordFormat
from regraft.data.example_index import ExampleIndex
from regraft.evaluation.gallery import Gallery, GalleryItem
from regraft.evaluation.metrics import Scorer
from regraft.evaluation.reference import Reference
from regraft.model_card import Lineage, ModelCard
from regraft.objectives import objective_for
from regraft.objectives.folds import Folds
from regraft.objectives.formatters import ModelOutput
from regraft.records.manifest import Manifest
from regraft.storage.feature_cache import FeatureCache


class Classifier(ABC):
    record_format: RecordFormat

    def __init__(self, folder: str) -> None:
        self.card = ModelCard.read(folder)
        self.objective = objective_for(self.card)
        self._reference = Reference.read(folder)
        self._folder = folder
        self._folds: Folds | None = None

    def use_folds(self) -> None:
        if Lineage.inherited(self._folder).head_only:
            self._folds = Folds.read(self._folder)

    @property
    def labels(self) -> list[str]:
        return self.card.labels

    @abstractmethod
    def _embedder(self, count: int, cache: FeatureCache) -> CachedEmbedder: ...

    @abstractmethod
    def _logits_of(self, vector: np.ndarray, data: Any) -> np.ndarray:
        """Returns a row of logits, given an example's features and its record's data."""

    def _answers(self, logits: np.ndarray, features: np.ndarray) -> Iterator[ModelOutput]:
        """Yields each input's prediction, unfamiliarity and features, and advances the progress meter."""
        scores = self._reference.unfamiliarity(features).tolist() if self._reference else [None] * len(logits)
        progress.advance(len(logits))
        for row, score, vector in zip(self.objective.probabilities(logits), scores, features, strict=True):
            yield ModelOutput(self.objective.prediction(self.card, row, score), score, vector)

    def evaluate(self, records: str, split: str, out: str, cache: FeatureCache) -> Scorer:
        """Predicts a split of the records, and writes predictions.csv into `out`."""
        manifest = Manifest.read(records)
        count = manifest.split(split).records
        results = objective_for(manifest).results(manifest, self.card)
        results.groups = list(ExampleIndex.read(records).group_keys(split) or ())
        examples = self.record_format.read_split(records, manifest, split)
        with progress.meter("Scoring", count):
            for record, vector in self._embedder(count, cache).each(examples):
                if self._folds and record.digest in self._folds.predictions:
                    results.add(record.name, record.labels, *self._folds.prediction(record.digest))
                    results.gain = self._folds.gain
                    continue
                # One at a time, so that no score's last digits depend on the other examples.
                (probabilities,) = self.objective.probabilities(self._logits_of(vector, record.data))
                results.add(record.name, record.labels, probabilities)
        results.write(out)
        return results.scorer(functools.partial(self.write_gallery, records, split))

    def write_gallery(
        self, records: str, split: str, shown: list[tuple[int, GalleryItem]], folder: str
    ) -> None:
        """Writes the examples that the report shows, each given after its position in the split."""
        Gallery(examples=[item for _, item in shown]).write(folder)

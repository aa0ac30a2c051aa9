"""The part of a trained classifier that does not depend on its input."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from regraft import progress
from regraft.classification.embedder import CachedEmbedder
from regraft.classification.records import RecordFormat
from regraft.evaluation.reference import Reference
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.objectives.results import Results
from regraft.records.manifest import Manifest
from regraft.storage.feature_cache import FeatureCache


class Classifier(ABC):
    def __init__(self, folder: str) -> None:
        self.card = ModelCard.read(folder)
        self.objective = objective_for(self.card)
        self._reference = Reference.read(folder)

    @property
    def labels(self) -> list[str]:
        return self.card.labels

    @abstractmethod
    def _embedder(self, count: int, cache: FeatureCache) -> CachedEmbedder: ...

    @abstractmethod
    def _head_logits(self, vectors: np.ndarray) -> np.ndarray: ...

    def _answers(self, logits: np.ndarray, features: np.ndarray) -> Iterator[tuple[Any, float | None, Any]]:
        """Yields each input's prediction, unfamiliarity and features, and advances the progress meter."""
        scores = self._reference.unfamiliarity(features).tolist() if self._reference else [None] * len(logits)
        progress.advance(len(logits))
        for row, score, own in zip(self.objective.probabilities(logits), scores, features, strict=True):
            yield self.objective.prediction(self.card, row, score), score, own

    def evaluate(
        self, form: RecordFormat, records: str, split: str, out: str, cache: FeatureCache
    ) -> Results:
        """Predicts a split of the records, and writes predictions.csv into `out`."""
        manifest = Manifest.read(records)
        count = manifest.split(split).records
        results = objective_for(manifest).results(manifest, self.card)
        with progress.meter("Scoring", count):
            for record, vector in self._embedder(count, cache).each(
                form.read_split(records, manifest, split)
            ):
                # One at a time, so that no score's last digits depend on the other examples.
                results.add(
                    record.name,
                    record.labels,
                    self.objective.probabilities(self._head_logits(vector[None]))[0],
                )
        results.write(out)
        return results

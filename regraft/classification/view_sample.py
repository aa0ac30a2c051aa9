"""Compares two views of the examples on as small a sample of the train split as settles it."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from regraft import progress, storage
from regraft.classification.embedder import CachedEmbedder
from regraft.classification.extraction import View
from regraft.classification.heads.head_search import feature_sets, leave_groups_out
from regraft.classification.heads.problem import Problem
from regraft.classification.judging import Gain, Judge, groups_of
from regraft.classification.records import Record
from regraft.classification.search_space import Choices
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TRAIN
from regraft.errors import RegraftError
from regraft.evaluation.footprint import Footprint
from regraft.evaluation.leaderboard import Cost
from regraft.objectives import objective_for
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions

FEWEST_SAMPLED = 300
# On a part of the sample, a view is left below the first and taken above the second fall in loss.
_PROMISING = 0.5
_SETTLED = 3


@dataclass
class Built:
    """A view with its network, which has been timed."""

    choices: Choices
    view: View
    embedder: CachedEmbedder
    build_seconds: float
    seconds_for_each: float
    uncached: float  # the share of the examples
    width: int  # of a vector
    footprint: Footprint | None = None  # once it is measured
    seconds: float = 0  # spent on it, which the leaderboard does not show yet
    vectors: list[np.ndarray] = field(default_factory=list)  # of as much of the sample as was needed
    logits: dict[int, np.ndarray] = field(default_factory=dict)  # by the number of examples

    def cost(self, seconds: float) -> Cost:
        size = 0 if self.view.ngrams_only else sum(entry.size for entry in storage.walk(self.view.backbone))
        return Cost(seconds=seconds, size_mb=size / 1e6, latency_ms=1000 * self.seconds_for_each)


class Compared(NamedTuple):
    wins: bool
    gain: Gain
    examples: int
    scores: tuple[float, float]  # of the view that was held, and of the new one


@dataclass(frozen=True)
class Sample:
    folder: str  # of the records
    manifest: Manifest
    options: ClassifierOptions
    first: Callable[[int], Iterator[Record]]  # yields so many training records

    def compare(self, held: Built, new: Built, size: int) -> Compared:
        """On a tie, the one with less work wins, or else the one that is held."""
        is_cheaper = new.view.operations < held.view.operations
        # A part of the sample can settle a gain, but a tie on it would say little.
        parts = () if is_cheaper else (size // 4, size // 2)
        for count in (*(part for part in parts if part >= FEWEST_SAMPLED), size):
            judge = self._judge(count)
            old, logits = (self._logits(one, judge) for one in (held, new))
            gain = judge.gain(logits, old)
            if gain.fall > _SETTLED if gain.is_clear else gain.fall < _PROMISING:
                break
        wins = not judge.gain(old, logits).is_clear if is_cheaper else gain.is_clear
        return Compared(wins, gain, count, (judge.score(old), judge.score(logits)))

    def _judge(self, count: int) -> Judge:
        objective = objective_for(self.manifest)
        labels = [record.labels for record in self.first(count)]
        groups = groups_of(ExampleIndex.read(self.folder), TRAIN, count)
        measure = objective.measure(self.options.measure, self.options.class_weights)
        return Judge(objective, measure, objective.targets(labels, len(self.manifest.labels)), groups)

    def _logits(self, built: Built, judge: Judge) -> np.ndarray:
        """Returns those of heads that each leave out one of the judge's examples, or its group."""
        if (count := len(judge.targets)) in built.logits:
            return built.logits[count]
        began = time.monotonic()
        if (done := len(built.vectors)) < count:
            records = itertools.islice(self.first(count), done, None)
            with progress.meter(f"Trying {built.view.name}", count, done):
                built.vectors += (vector for _, vector in built.embedder.each(records, logs=False))
        vectors = np.stack(built.vectors[:count])
        if not np.isfinite(vectors).all():
            raise RegraftError("Its features are not finite.")
        width = vectors.shape[1] // (len(built.view.joined) + 1)
        classes = len(self.manifest.labels)
        pool = Problem(vectors, judge.targets, classes, width, self.options.class_weights, 0, judge.objective)
        *_, logits = leave_groups_out(pool, judge.groups, feature_sets("auto", pool), judge.measure)
        built.logits[count] = logits
        built.seconds += time.monotonic() - began
        return logits

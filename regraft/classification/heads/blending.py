"""Chooses among n-grams, a head on the features, and the two together, by their held-out logits."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from regraft.classification.heads.head import Head
from regraft.classification.heads.ngram_ridge import NGRAMS
from regraft.classification.heads.problem import HeadKind
from regraft.classification.judging import Gain, Judge
from regraft.objectives.calibration import Calibration

# Of a blend's calibrated logits, that may come from its second head.
SHARES = (0.2, 0.35, 0.5, 0.65, 0.8)


@dataclass(frozen=True)
class Trial:
    kind: HeadKind
    joined: bool  # whether it reads every block's features, or only the last one's
    c: float
    ngram_share: float = 0  # of its calibrated logits, that come from NGRAM_TRIAL's

    def parts(self) -> list[tuple["Trial", float]]:
        """Returns the plain trials that it is a blend of, each with its share."""
        own = replace(self, ngram_share=0), 1 - self.ngram_share
        return [own, (NGRAM_TRIAL, self.ngram_share)] if self.ngram_share else [own]


NGRAM_TRIAL = Trial(NGRAMS, False, NGRAMS.grid[0])


class Rung(NamedTuple):
    trial: Trial
    calibration: Calibration  # of its blended logits
    gain: Gain | None  # over the rung that was held before it

    @property
    def wins(self) -> bool:
        return not self.gain or self.gain.is_clear


def blended(trial: Trial, logits: Mapping[Trial, np.ndarray]) -> np.ndarray:
    return np.sum([share * logits[part] for part, share in trial.parts()], axis=0)


def blended_head(trial: Trial, heads: Mapping[Trial, Head]) -> Head:
    return functools.reduce(Head.plus, (heads[part].scaled(share) for part, share in trial.parts()))


def climb(
    logits: Mapping[Trial, np.ndarray], judge: Judge, balanced: bool, ngrams_alone: bool, blends: bool = True
) -> list[Rung]:
    """Returns the rungs, from cheap to dear. The last that `wins` is the choice.

    Args:
        logits: Calibrated ones, of NGRAM_TRIAL, of one head on the features, or of both.
        judge: Has the same examples.
        balanced: Whether every class counts equally.
        ngrams_alone: Whether the n-grams may stand without the features.
        blends: Whether there is room for both.
    """

    def calibrated(trial: Trial) -> tuple[Trial, Calibration]:
        return trial, judge.objective.calibrate(
            blended(trial, logits), judge.targets, balanced, judge.measure
        )

    dense = [trial for trial in logits if trial != NGRAM_TRIAL]
    trials = [calibrated(NGRAM_TRIAL)] if NGRAM_TRIAL in logits and (ngrams_alone or not dense) else []
    trials += map(calibrated, dense)
    if len(logits) > 1 and blends:
        mixes = (calibrated(replace(dense[0], ngram_share=share)) for share in SHARES)
        trials.append(min(mixes, key=lambda pair: pair[1].score.loss))
    rungs = []
    held = None
    for trial, calibration in trials:
        own = calibration.apply(blended(trial, logits))
        rungs.append(Rung(trial, calibration, None if held is None else judge.gain(own, held)))
        held = own if rungs[-1].wins else held
    return rungs


def winner(rungs: list[Rung]) -> Rung:
    return [rung for rung in rungs if rung.wins][-1]

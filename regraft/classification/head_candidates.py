"""Describes the heads that fit_classifier tried, for the leaderboard."""

from collections.abc import Iterable, Sequence

from regraft.classification.heads.blending import NGRAM_TRIAL, Rung
from regraft.classification.heads.cross_validation import CrossValidated
from regraft.classification.heads.head import Head
from regraft.classification.heads.ladder import Climbed
from regraft.classification.timing import Extracted
from regraft.data.splits import FOLDS
from regraft.evaluation.leaderboard import Candidate

# Follows the name of the features.
FROZEN = ", frozen"


def on_splits(extracted: Extracted, climbed: Climbed, validated: int) -> list[Candidate]:
    figures = (
        (one.score.value, one.head.megabytes(), climbed.seconds[trial])
        for trial, one in climbed.choices.items()
    )
    return _described(extracted, climbed.rungs, figures, f"{validated:,} validation examples", climbed.judged)


def on_folds(extracted: Extracted, result: CrossValidated, seconds: float) -> list[Candidate]:
    """Only the winner is fitted on every example, so all are given its head's size, and share the time."""
    shared = result.choice.head.megabytes(), seconds / len(result.rungs)
    figures = ((rung.calibration.score.value, *shared) for rung in result.rungs)
    count = len(result.logits)
    return _described(extracted, result.rungs, figures, f"{FOLDS} folds of {count:,} examples", count)


def unscored(extracted: Extracted, head: Head, seconds: float) -> Candidate:
    return Candidate(
        candidate=f"{extracted.name}{FROZEN}, from the classes' names",
        score=None,
        scored_on="no labels",
        seconds=seconds + extracted.cost.seconds,
        size_mb=head.megabytes() + extracted.cost.size_mb,
        latency_ms=extracted.cost.latency_ms,
        chosen=True,
    )


def _described(
    extracted: Extracted,
    rungs: Sequence[Rung],
    figures: Iterable[tuple[float, float, float]],
    scored_on: str,
    judged: int,
) -> list[Candidate]:
    """`figures` has each rung's score, and its head's megabytes and seconds."""
    # Extraction counts towards the first that needs it.
    paying = next((rung for rung in rungs if rung.trial != NGRAM_TRIAL), rungs[0])
    candidates = []
    for rung, (score, megabytes, seconds) in zip(rungs, figures, strict=True):
        is_dense = rung.trial != NGRAM_TRIAL
        is_blend = bool(rung.trial.ngram_share)
        candidates.append(
            Candidate(
                candidate=f"{extracted.name}{FROZEN}{', with n-grams' * is_blend}" if is_dense else "n-grams",
                score=score,
                scored_on=scored_on,
                seconds=seconds + extracted.cost.seconds * (rung is paying),
                size_mb=megabytes + extracted.cost.size_mb * is_dense,
                latency_ms=extracted.cost.latency_ms * is_dense
                + extracted.ngram_ms * (is_blend or not is_dense),
                outcome=f"{rung.gain.describe()} on {judged:,} held out" if rung.gain else "",
                chosen=rung.wins,
            )
        )
    return candidates

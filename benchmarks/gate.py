"""Simulates weeks of retraining, to measure how often the gate is right. It needs no data.

    python benchmarks/gate.py [--trials 1000]

Every model is 90% right unless the case says otherwise, and any two disagree on 5.5% of the examples.
"""

import argparse
from collections.abc import Callable

import numpy as np

from regraft.evaluation import gate, intervals
from regraft.evaluation.paired import Candidate
from regraft.evaluation.verdict import Verdict
from regraft.objectives.class_scores import ACCURACY, ClassRows
from regraft.registry.entries import Entry, Inputs, Version
from regraft.registry.history import History
from regraft.settings import GateOptions

SIZES = (100, 350, 3000)
WEEKS = 20
ACCURACY_OF_EACH, DISAGREEMENT = 0.9, 0.055
WEEKLY_LOSS = 0.009
RARE_EXAMPLES = 25
OPTIONS = GateOptions()


class Series:
    """One fixed test set, and a registry's log. A model is given by which examples it gets right."""

    def __init__(self, rng: np.random.Generator, size: int, classes: int, rare: int = 0) -> None:
        self._rng, self._names = rng, [f"class {n}" for n in range(classes)]
        self._truth = np.r_[np.zeros(rare, int), rng.integers(bool(rare), classes, size - rare)]
        self._labels = [self._names[n] for n in self._truth]
        self._test = [("", label, str(row)) for row, label in enumerate(self._labels)]
        # Each model tosses a coin for the doubtful examples, so two disagree on half of them.
        shares = [ACCURACY_OF_EACH - DISAGREEMENT, 2 * DISAGREEMENT, 1 - ACCURACY_OF_EACH - DISAGREEMENT]
        self._chances = rng.choice([1, 0.5, 0], size, p=shares)
        self._models: dict[int, Candidate] = {}
        self._entries: list[Entry] = []
        self.history = History([], 0)
        self.right: dict[int, np.ndarray] = {}

    def equal_model(self) -> np.ndarray:
        return self._rng.random(len(self._chances)) < self._chances

    def submit(self, right: np.ndarray) -> Verdict:
        """Takes a model through the gate, against the versions that the promote step would choose."""
        number, history = len(self._models) + 1, self.history
        predicted = [self._names[n] for n in (self._truth + ~right) % len(self._names)]
        scores = ClassRows.of(self._labels, predicted)
        self._models[number], self.right[number] = Candidate(number, self._names, (), scores), right
        chosen = (
            [history.number, *history.contenders(ACCURACY.name, lambda _: True)] if history.number else []
        )
        earlier = [self._models[other] for other in chosen]
        verdict = gate.decide(self._test, self._models[number], earlier, ACCURACY, OPTIONS, history.tried)
        inputs = Inputs(data="", checkpoint="", settings={}, code="")
        version = Version(number=number, task="", labels=[], rows=0, summary="", inputs=inputs, image="")
        current = number if verdict.outcome == "promoted" else history.number
        fields = verdict.model_dump(include={"outcome", "reasons", "measure", "gains"})
        self._entries.append(Entry(**fields, by="", version=version, current=current))
        self.history = History(self._entries, number)
        return verdict


def refused_by_total_alone(old: np.ndarray, new: np.ndarray) -> bool:
    """The baseline: a gate that compares only the total with the current model's, and allows 1 point."""
    gains = 100.0 * new - 100.0 * old
    high = np.quantile(intervals.bootstrap(gains[:, None], ACCURACY.compute), 0.975)
    return bool(high < 0 or gains.mean() < -1 - 1e-9)


def decline(rng: np.random.Generator, size: int, classes: int) -> tuple[float, ...]:
    """Returns how far below the best version the current one ends, with the gate and by the total alone."""
    series = Series(rng, size, classes)
    series.submit(right := series.equal_model())
    baseline = [right]
    for _ in range(WEEKS):
        # Some gains among the losses, so that a single week is seldom significantly worse.
        gained = rng.choice(np.flatnonzero(~right), round(size * (DISAGREEMENT - WEEKLY_LOSS) / 2), False)
        lost = rng.choice(np.flatnonzero(right), len(gained) + round(size * WEEKLY_LOSS), False)
        right = right.copy()
        right[gained], right[lost] = True, False
        series.submit(right)
        if not refused_by_total_alone(baseline[-1], right):
            baseline.append(right)
    promoted = [series.right[number] for number in series.history.standing]
    return tuple(100 * (max(map(np.mean, models)) - models[-1].mean()) for models in (promoted, baseline))


def collapse(rng: np.random.Generator, size: int, classes: int) -> tuple[float, ...]:
    """One class falls from 100% to 0%. The others gain as many, where they can, so that the total ties."""
    series = Series(rng, size, classes, RARE_EXAMPLES)
    old, new = series.equal_model(), series.equal_model()
    old[rng.choice(np.arange(RARE_EXAMPLES, size), RARE_EXAMPLES, False)] = False
    old[:RARE_EXAMPLES], new[:RARE_EXAMPLES] = True, False
    series.submit(old)
    return series.submit(new).outcome == "refused", refused_by_total_alone(old, new)


def equal(rng: np.random.Generator, size: int, classes: int) -> tuple[float, ...]:
    series = Series(rng, size, classes)
    series.submit(old := series.equal_model())
    return series.submit(new := series.equal_model()).outcome == "refused", refused_by_total_alone(old, new)


def equal_weeks(rng: np.random.Generator, size: int, classes: int) -> tuple[float, ...]:
    """Returns whether the model after twenty equal ones is refused, and whether it is told the remedy."""
    series = Series(rng, size, classes)
    verdict = [series.submit(series.equal_model()) for _ in range(WEEKS + 1)][-1]
    return verdict.outcome == "refused", any("larger test set" in reason for reason in verdict.reasons)


def simulate(case: Callable[..., tuple[float, ...]], classes: int, trials: int) -> list[np.ndarray]:
    """Returns, for each size, a row for each of the case's results and a column for each trial."""
    seeds = [[[size, classes, trial] for trial in range(trials)] for size in SIZES]
    return [np.array([case(np.random.default_rng(s), s[0], classes) for s in row]).T for row in seeds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="of one week; there are fewer of twenty")
    trials = parser.parse_args().trials

    def show(name: str, classes: int, cells: list[str]) -> None:
        print(f"| {name} | {classes} | {' | '.join(cells)} |", flush=True)

    print(f"| Case | Classes | {' | '.join(f'{size:,} examples' for size in SIZES)} |")
    print("| --- " * (len(SIZES) + 2) + "|")
    for classes in (5, 764):
        cells = [
            f"{ours.max():.1f} ({old.max():.1f})" for ours, old in simulate(decline, classes, trials // 20)
        ]
        show("Twenty worse weeks: the most points lost (by the total alone)", classes, cells)
    for name, case in (("A class collapses", collapse), ("An equal model", equal)):
        for classes in (5, 764):
            cells = [f"{ours.mean():.1%} ({old.mean():.1%})" for ours, old in simulate(case, classes, trials)]
            show(f"{name}: refused (by the total alone)", classes, cells)
    for classes in (5, 764):
        results = simulate(equal_weeks, classes, trials // 10)
        cells = [f"{refused.mean():.1%} ({told.mean():.1%})" for refused, told in results]
        show("After twenty equal weeks: refused (told that a larger test set is the remedy)", classes, cells)


if __name__ == "__main__":
    main()

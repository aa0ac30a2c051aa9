"""verdict.json: how a run with a registry ended, and the figures behind that."""

from typing import ClassVar, Literal, Self

from pydantic import Field

from regraft.errors import RegraftError
from regraft.storage.documents import Document, Value


class Estimate(Value):
    """A score in points from 0 to 100, with its 95% confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_shares(cls, value: float, low: float, high: float) -> Self:
        return cls(value=100 * value, low=100 * low, high=100 * high)

    @classmethod
    def of_difference(cls, value: float, low: float, high: float, margin: float) -> Self:
        """Takes shares, and widens the interval to at least a margin on either side."""
        low = max(min(low, value - margin), -1)
        high = min(max(high, value + margin), 1)
        # Rounded, so that a tie is not a loss of 1e-14. Adding 0 turns -0.0 into 0.0.
        value, low, high = (round(100 * float(share), 9) + 0.0 for share in (value, low, high))
        return cls(value=value, low=low, high=high)

    def __str__(self) -> str:
        return f"{self.value:.1f} ({self.low:.1f} to {self.high:.1f})"

    def as_gain(self) -> str:
        return f"{self.value:+.1f} points (95% interval {self.low:+.1f} to {self.high:+.1f})"


class ClassComparison(Value):
    label: str
    examples: int
    new: Estimate
    current: Estimate | None  # None for a new class
    difference: Estimate | None = None
    fell: bool = False  # significantly, allowing for the number of classes


class Comparison(Value):
    """Both models' scores on the test examples that neither has seen, of the classes that both know."""

    examples: int
    new: Estimate
    current: Estimate
    difference: Estimate
    classes: list[ClassComparison]
    smallest_loss: float | None = None  # that would have been significant, in points
    min_class_examples: int | None = None  # with fewer, not even a fall from 100 to 0 is significant
    slices: list[ClassComparison] = Field(default=[], exclude_if=lambda slices: not slices)

    def finding(self) -> str:
        """Returns what the difference shows of the new model, in a word or two."""
        if self.difference.high < 0:
            return "significantly worse"
        return "significantly better" if self.difference.low > 0 else "no clear difference"


class Change(Value):
    count: int
    first: list[str]


class Changes(Value):
    """How the data has changed since the current model was trained."""

    kinds: dict[str, Change]
    per_label: dict[str, tuple[int, int]]  # before and now, where they differ


class Verdict(Document):
    """The outcome of a run.

    Attributes:
        version: The version that the results belong to.
        folder: That version's folder in the registry.
        current: The current version after this run.
        compared_with: The version that was current when the gate decided, or that stood in for it.
        measure: The name of the compared metric.
        left_out: The number of test examples that either model, or an ancestor, was trained on.
        in_full: If the new model has new classes, the comparison that counts their examples too.
        best: The earlier version that did best on this test data, if that is another one.
        against_best: The comparison with that version.
        gains: The new model's paired difference from each version that was scored, `compared_with` first.
    """

    FILE: ClassVar[str] = "verdict.json"
    HOLDS: ClassVar[str] = "a verdict"

    outcome: Literal["promoted", "refused", "unchanged", "stopped"]
    reasons: list[str]
    time: str = ""
    version: int | None = None
    folder: str = ""
    current: int | None = None
    compared_with: int | None = None
    measure: str = ""
    left_out: int = 0
    comparison: Comparison | None = None
    in_full: Comparison | None = Field(default=None, exclude_if=lambda pair: not pair)
    changes: Changes | None = None
    best: int | None = None
    against_best: Comparison | None = None
    gains: dict[str, float] = {}  # noqa: RUF012  (pydantic copies it)

    def raise_if_refused(self, with_reasons: bool = True) -> None:
        if self.outcome == "refused":
            cause = f"The gate refused version {self.version}, and --fail-on-refusal was given."
            raise RegraftError("\n".join([cause, *self.reasons * with_reasons]))

"""A model's size and latency in ONNX, held against --max-size-mb and --max-latency-ms."""

import math
from typing import NamedTuple

from regraft.errors import RegraftError
from regraft.settings.classifier import LimitOptions


class Footprint(NamedTuple):
    size_mb: float
    latency_ms: float  # for one input of the usual size, on one thread

    @classmethod
    def allowed_by(cls, options: LimitOptions) -> "Footprint":
        return cls(options.max_size_mb or math.inf, options.max_latency_ms or math.inf)

    def share_of(self, limits: "Footprint") -> float:
        """Returns how much it takes of the tighter limit."""
        return max(self.size_mb / limits.size_mb, self.latency_ms / limits.latency_ms)

    def __str__(self) -> str:
        return f"{self.size_mb:,.1f} MB and {self.latency_ms:,.{1 if self.latency_ms >= 0.1 else 2}f} ms"


def none_fits(options: LimitOptions, nearest: str, has: Footprint, needs: Footprint) -> RegraftError:
    """Returns the error for a model that came nearest, and that `needs` those limits."""
    limits = Footprint.allowed_by(options)
    flags = ("--max-size-mb", "--max-latency-ms")
    given = " and ".join(
        f"{flag} {limit:g}" for flag, limit in zip(flags, limits, strict=True) if limit < math.inf
    )
    raised = (
        f"{flag} {math.ceil(10 * needed) / 10:g}"
        for flag, limit, needed in zip(flags, limits, needs, strict=True)
        if needed > limit
    )
    return RegraftError(
        f"No model keeps to {given}. The nearest is {nearest}, with {has} in ONNX.\n"
        f"Give {' '.join(raised)} or more."
    )

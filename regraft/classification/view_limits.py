"""Holds the views of a search to --max-size-mb and --max-latency-ms, by measuring each in ONNX."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from regraft import progress, storage
from regraft.classification.extraction import View
from regraft.classification.heads.room import FEWEST_NGRAM_BYTES, HeadRoom
from regraft.classification.search_space import Change, Choices
from regraft.classification.view_sample import Built
from regraft.errors import RegraftError
from regraft.evaluation.footprint import Footprint, none_fits
from regraft.parallel import batched
from regraft.settings.classifier import LimitOptions

# A backbone may take so much of each limit. The rest is for the head, and for a clock's noise.
_BACKBONE_SHARES = Footprint(size_mb=0.93, latency_ms=0.8)
# And with its head.
_MODEL_SHARES = Footprint(size_mb=0.98, latency_ms=0.9)
# A head's weights are read from memory once for each input.
_HEAD_BYTES_A_MS = 3e6
_NGRAMS = Footprint(FEWEST_NGRAM_BYTES / 1e6, 0.2)


class ViewLimits:
    """Without limits every view fits, and none is measured.

    Args:
        options: The limits.
        measure: As in `Extraction`.
        inputs: The data of some training examples.
        classes: How many there are.
    """

    def __init__(
        self,
        options: LimitOptions,
        measure: Callable[..., Footprint] | None,
        inputs: Sequence[Any],
        classes: int,
    ) -> None:
        self._options = options
        self._limits = Footprint.allowed_by(options)
        self._measure = measure
        self._inputs = inputs
        self._classes = classes
        # The milliseconds for an operation, by the model that was last measured.
        self._rates: dict[str, float] = {}

    def footprint(self, built: Built) -> Footprint:
        """Returns that of the backbone with a linear head."""
        if built.view.ngrams_only:
            return _NGRAMS
        if not built.footprint:
            assert self._measure
            size, latency = self._measure(*built.embedder.for_export(batched(self._inputs, 4)))
            built.footprint = Footprint(size + 4 * built.width * self._classes / 1e6, latency)
            self._rates[built.choices.get("model", "")] = latency / built.view.operations
            progress.note(f"{built.view.name}: {built.footprint} in ONNX")
        return built.footprint

    def foretold(self, view: View, choices: Choices) -> Footprint:
        """Goes by the weights, and by the operations if that model has been measured."""
        if view.ngrams_only:
            return _NGRAMS
        size = (
            sum(entry.size for entry in storage.walk(view.backbone) if not entry.name.endswith(".json")) / 4e6
        )
        # A little less, so that what may just fit is measured.
        return Footprint(0.97 * size, 0.9 * self._rates.get(choices.get("model", ""), 0) * view.operations)

    def needs(self, footprint: Footprint) -> Footprint:
        """Returns the limits that a backbone would keep to."""
        return Footprint(*(own / share for own, share in zip(footprint, _BACKBONE_SHARES, strict=True)))

    def share(self, footprint: Footprint) -> float:
        """Returns how much a backbone takes of what it may."""
        return self.needs(footprint).share_of(self._limits)

    def fits(self, built: Built) -> bool:
        return not self._options.has_limits or self.share(self.footprint(built)) <= 1

    def may_fit(self, change: Change, held: Built) -> bool:
        """Tells, before its model is downloaded, whether a change to the view that is held might."""
        if not self._options.has_limits:
            return True
        return self.share(Footprint(change.megabytes / 4, change.cost * self.footprint(held).latency_ms)) <= 1

    def refusal(self, nearest: Built) -> RegraftError:
        has = self.footprint(nearest)
        return none_fits(self._options, nearest.view.name, has, self.needs(has))

    def room(self, built: Built) -> HeadRoom:
        """Returns what a view leaves for its head."""
        if not self._options.has_limits:
            return HeadRoom()
        size, latency = (limit * share for limit, share in zip(self._limits, _MODEL_SHARES, strict=True))
        own = self.footprint(built)
        beside = min(1e6 * (size - own.size_mb), _HEAD_BYTES_A_MS * (latency - own.latency_ms))
        return HeadRoom(
            beside=0 if built.view.ngrams_only else beside, alone=1e6 * size if size < math.inf else None
        )

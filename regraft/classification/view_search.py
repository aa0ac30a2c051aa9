"""Chooses how examples become features: each candidate is tried on a sample, and only the winner on all."""

import contextlib
import functools
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from regraft import progress
from regraft.checkpoints import shorten
from regraft.checkpoints.strip import StrippedCheckpoint, strip_head
from regraft.classification import few_labels, timing
from regraft.classification.embedder import CachedEmbedder
from regraft.classification.embedding import EmbedderFactory
from regraft.classification.extraction import Extraction, View, extract
from regraft.classification.features import Features
from regraft.classification.heads.head_search import ENOUGH_EXAMPLES
from regraft.classification.judging import FEWEST_MISTAKES
from regraft.classification.records import Record, RecordFormat
from regraft.classification.search_space import Change, Choices, Space
from regraft.classification.view_limits import ViewLimits
from regraft.classification.view_sample import FEWEST_SAMPLED, Built, Sample
from regraft.data.splits import TEST, TRAIN, VALIDATION
from regraft.errors import RegraftError, describe
from regraft.evaluation.footprint import Footprint
from regraft.evaluation.leaderboard import Candidate, Leaderboard
from regraft.records.manifest import Manifest
from regraft.records.streaming import ShardReader
from regraft.storage.cache import local_folder

_TERMS = "chosen_for"
_PROBED = 128
# As many as the export of the finished model is timed among.
_MEASURED = 64
_MEASURING_SECONDS = 60
# A sample is this share of the data, or with a limit what takes this share of the time.
_SAMPLED_SHARE = 1 / 8
# A dearer view may take so much of the time, if fine-tuning is to have the rest.
_FROZEN_SHARE = 0.6
# One that leaves no time for so many passes must mend as many of the mistakes as training would at least.
_TRAINING_PASSES = 20
_TRAINING_MENDS = 1 / 7
_MARGIN = 1.12
_LARGER_SECONDS = 30


# Lets extraction in this process use the network that was timed.
_BUILT: dict[str, CachedEmbedder] = {}


def _built_or_new(key: str, factory: EmbedderFactory, *arguments: Any) -> CachedEmbedder:
    return _BUILT.get(key) or factory(*arguments)


def extract_best(asked: Extraction, record_format: RecordFormat, space: Space) -> Features:
    """Writes the features of the best view that --search and the time allow."""
    if not asked.search:
        return extract(asked, record_format, space.view_of(asked.backbone, {}))
    key = uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        search = _Search(asked, record_format, space, scratch)
        best = search.run()
        best.embedder.reopen_cache()  # so that it finds the sample's vectors
        _BUILT[key] = best.embedder
        stack.callback(_BUILT.pop, key)
        began = time.monotonic()
        best.embedder.ngrams_of([record.data for record in search.probed])
        ngram_ms = 1000 * (time.monotonic() - began) / len(search.probed)

        def add_files(folder: str) -> None:
            if best.view.read_names and (
                names := few_labels.names_in_words(Manifest.read(asked.records_folder))
            ):
                few_labels.write_names(best.view.read_names(best.embedder, names), folder)
            timing.Extracted(
                name=best.view.name,
                cost=best.cost(time.monotonic() - began),
                ngram_ms=ngram_ms,
                relative_work=max(
                    (one.cost for one in space.changes if one.choices.items() <= best.choices.items()),
                    default=1,
                ),
                build_seconds=best.build_seconds,
                board=search.board,
                width=best.width // (len(best.view.joined) + 1),
                room=search.limits.room(best),
            ).write(folder)

        view = replace(best.view, factory=functools.partial(_built_or_new, key, best.view.factory))
        settings = {**best.choices, _TERMS: search.terms} if best.choices else None
        return extract(asked, record_format, view, settings, add_files)


class _Search:
    def __init__(self, asked: Extraction, record_format: RecordFormat, space: Space, scratch: str) -> None:
        assert asked.search
        self._asked = asked
        self._options = asked.search
        self._clock = asked.clock
        self._format = record_format
        self._space = space
        self._scratch = scratch
        self._manifest = Manifest.read(asked.records_folder)
        splits = {name: split for name, split in asked.selected(self._manifest).items() if split.records}
        self._total = sum(split.records for split in splits.values())
        # A gate scores earlier versions too, and an export is scored beside its model.
        self._rescored = (
            2 * splits[TEST].records * (bool(asked.last_winner) + self._options.has_limits)
            if TEST in splits
            else 0
        )
        largest = max(splits, key=lambda name: splits[name].records)
        splits = {name: split for name, split in splits.items() if name in self._manifest.in_scope} or splits
        if self._manifest.reading.classes and self._manifest.cross_validated:  # whose others may be tiny
            splits = {largest: self._manifest.splits[largest]}
        # Of the last split, which a killed run is the least likely to have cached.
        self.probed = list(self._records(list(splits)[-1], _PROBED))
        self._first_split = next(iter(splits))
        self._can_measure = (
            TRAIN in splits and splits[TRAIN].records >= FEWEST_SAMPLED and not self._manifest.cross_validated
        )
        self._backbones = {("", 0): asked.backbone}
        inputs = [record.data for record in self._records(self._first_split, _MEASURED)]
        self.limits = ViewLimits(self._options, asked.measure, inputs, len(self._manifest.labels))
        self._rate = 0.0
        self._build_seconds = 0.0
        self._sampled = 0
        self.board = Leaderboard()
        # An earlier run's choices hold only for the same backbone and time.
        fingerprint = StrippedCheckpoint.read(asked.backbone).fingerprint[:12]
        self.terms = f"{fingerprint}, {self._options.time_limit or 'no limit'}"
        if self._options.has_limits:
            self.terms += f", {Footprint.allowed_by(self._options)}"

    def _records(self, split: str, count: int) -> Iterator[Record]:
        """Yields a split's first records, whose order is random."""
        raw = ShardReader(self._asked.records_folder).read(self._manifest.split(split).spans(0, count))
        return (self._format.parse(record, len(self._manifest.labels)) for record in raw)

    def _allowed(self, changes: Sequence[Change]) -> list[Change]:
        may_stay_frozen = self._options.searches("mode") or not self._asked.for_fine_tuning
        fitting = (one for one in changes if one.can_be_tuned or may_stay_frozen)
        return [change for change in fitting if self._options.searches(*change.needs)]

    def _training_may_win(self) -> bool:
        """Near the ceiling the validation split could hardly show a gain, so the time goes to the views."""
        if not (self._asked.for_fine_tuning and self._options.searches("mode") and self.board.candidates):
            return self._asked.for_fine_tuning
        error = 1 - max(one.score or 0 for one in self.board.candidates)
        return error * self._manifest.split(VALIDATION).records >= FEWEST_MISTAKES

    def run(self) -> Built:
        held = self._first(self._usual())
        if not self.limits.fits(held):
            held = self._smaller(held)
        tried = set[str]()
        for change in self._allowed(self._space.changes) if self._can_measure else ():
            is_new = not change.choices.items() <= held.choices.items() and change.name not in tried
            has_time = self._clock.is_limited or not change.needs_time
            has_time &= change.can_be_tuned or not self._training_may_win()
            if is_new and has_time and not held.view.ngrams_only and self._applies(change, held.view):
                if not (self.limits.may_fit(change, held) and self._is_affordable(change, held)):
                    continue
                tried.add(change.name)
                try:
                    held = self._better(held, change)
                except (RegraftError, MemoryError) as error:
                    self._failed(change.name, error)
        return held

    def _applies(self, change: Change, view: View) -> bool:
        return change.when(self._manifest, self._records(self._first_split, _PROBED), view)

    def _failed(self, name: str, error: Exception) -> None:
        self.board = self.board.passing_over(name, describe(error).splitlines()[0].rstrip("."))

    def _usual(self) -> Choices:
        """Returns what is chosen without trying it."""
        given = self._space.view_of(self._asked.backbone, {})
        safe = (one for one in self._allowed(self._space.changes) if one.is_safe and not self._can_measure)
        untried = {
            key: value for one in safe if self._applies(one, given) for key, value in one.choices.items()
        }
        return {**self._if_fetched(untried or self._for_few_labels(given)), **(self._space.required or {})}

    def _first(self, usual: Choices) -> Built:
        """Builds the first that there is time for: the last winner, the given backbone, or a fallback."""
        # Its vectors may be cached, so it is built whatever it is foretold to cost.
        if last := self._if_fetched(self._last_choices()):
            built = self._build({**usual, **last})
            if self._to_extract(built) < self._spare():
                return built
        return self._that_fits(usual)

    def _smaller(self, large: Built) -> Built:
        """Takes the dearest view that keeps to the limits in each way of shrinking, and the best of those."""
        self._passed_over_as_large(large)
        # A larger model that was chosen untried is given up.
        base = self._space.required or {}
        best = None
        nearest = [(self.limits.share(self.limits.footprint(large)), large.choices)]
        for way in self._space.smaller:
            if best and (
                not self._can_measure or self._spare() < 2 * self._to_extract(best) + _MEASURING_SECONDS
            ):
                break
            try:
                new = self._dearest_that_fits(
                    [{**base, **one.choices} for one in self._allowed(way)], best, nearest
                )
            except RegraftError as error:
                self._failed(way[0].name, error)
                continue
            best = self._more_accurate(best, new) if best and new else best or new
        if best or self.limits.fits(last := self._build(min(nearest, key=lambda pair: pair[0])[1])):
            return best or last
        raise self.limits.refusal(last)

    def _dearest_that_fits(
        self, way: Sequence[Choices], best: Built | None, nearest: list[tuple[float, Choices]]
    ) -> Built | None:
        """Adds to `nearest` the share of the limits that each view takes, or is foretold to."""
        for choices in way:
            view = self._view(choices)
            if best and view.backbone == best.view.backbone and view.operations <= best.view.operations:
                return None
            if (share := self.limits.share(self.limits.foretold(view, choices))) <= 1:
                if self.limits.fits(built := self._build(choices)):
                    return built
                self._passed_over_as_large(built)
                share = self.limits.share(self.limits.footprint(built))
            nearest.append((share, choices))
        return None

    def _passed_over_as_large(self, built: Built) -> None:
        why = f"with {self.limits.footprint(built)} in ONNX, it leaves too little of the limits for a head"
        self.board = self.board.passing_over(built.view.name, why)

    def _more_accurate(self, held: Built, new: Built) -> Built:
        _, gain, count, scores = self._sample().compare(held, new, self._sample_size(held))
        wins = gain.fall > 0 and self._to_extract(new) < self._spare()
        self._show(held, scores[0], count)
        self._show(new, scores[1], count, f"{gain.describe()}, so {'taken' if wins else 'left'}")
        return new if wins else held

    def _sample(self) -> Sample:
        first = functools.partial(self._records, TRAIN)
        return Sample(self._asked.records_folder, self._manifest, self._options, first)

    def _for_few_labels(self, given: View) -> Choices:
        """Returns a larger backbone, if the user has given it the time. So few labels could not choose."""
        if not (self._clock.is_limited and few_labels.are_few(self._manifest)):
            return {}
        for one in self._allowed(self._space.changes):
            if one.suits_few_labels and self._applies(one, given):
                # It is slower to build and to save too.
                if (
                    needed := self._foretold(given, one.cost) + _LARGER_SECONDS
                ) < _FROZEN_SHARE * self._spare():
                    return one.choices
                self.board = self.board.passing_over(
                    one.name, f"it would take about {progress.duration(needed)}"
                )
        return {}

    def _last_choices(self) -> Choices:
        card = self._asked.last_winner
        choices = dict(card.made_from.settings.get("extract_features", {})) if card else {}
        allowed = self._allowed(self._space.everything())
        is_like = choices.pop(_TERMS, None) == self.terms
        return (
            choices if is_like and choices.keys() <= {key for one in allowed for key in one.choices} else {}
        )

    def _if_fetched(self, choices: Choices) -> Choices:
        try:
            self._backbone(choices.get("model", ""))
        except RegraftError as error:
            self._failed(choices["model"], error)
            return {}
        return choices

    def _that_fits(self, choices: Choices) -> Built:
        fallbacks = ({**choices, **one.choices} for one in self._allowed(self._space.fallbacks))
        *dearer, cheapest = choices, *fallbacks
        share = _FROZEN_SHARE if self._asked.for_fine_tuning and not self._options.searches("mode") else 1
        for own in dearer:
            may_be_cached = own is choices and self._asked.last_winner
            if may_be_cached or self._foretold(self._view(own)) < share * self._spare():
                built = self._build(own)
                if self._to_extract(built) < share * self._spare():
                    return built
        built = self._build(cheapest)
        if (lacking := self._to_extract(built) - self._spare()) > 0:
            took = progress.duration(self._to_extract(built))
            why = f"{built.view.name} takes about {took} for the {self._format.noun}s, and other steps follow"
            raise self._clock.too_short(self._clock.left() + lacking, why)
        return built

    def _spare(self) -> float:
        """Returns the time that extraction may take."""
        fitting = timing.SECONDS_PER_FITTED_EXAMPLE * min(self._total, 2 * timing.FEWEST_FITTED)
        fitting += timing.to_cross_validate(self._manifest, self._build_seconds)
        return (
            self._clock.left()
            - fitting
            - timing.to_finish(self._build_seconds, bool(self._asked.last_winner))
        )

    def _foretold(self, view: View, cost: float = 1) -> float:
        """Returns the time to build a view and extract it, by its operations."""
        if not self._clock.is_limited:
            return 0
        each = cost * view.operations / (self._rate or timing.operations_per_second())
        # Until one has been built, a network is taken to be slow to build, and so to finish with.
        return _MARGIN * each * (self._total + self._rescored) + (self._build_seconds or 10)

    def _to_extract(self, built: Built) -> float:
        return _MARGIN * built.seconds_for_each * (self._total * built.uncached + self._rescored)

    def _is_affordable(self, change: Change, held: Built) -> bool:
        """Tells whether there is time to try a change on the sample, and then to extract either view."""
        choices = {**held.choices, **change.choices}
        # Another model is not downloaded until it will be tried.
        known = choices | {"model": ""} if change.megabytes else choices
        new = self._foretold(self._view(known), change.cost)
        old = self._to_extract(held)
        share = self._sample_size(held) / self._total
        needed = max(new + old * share * (not held.vectors), old + new * share)
        is_dear = change.needs_time and self._training_may_win()
        if needed < self._spare() * (_FROZEN_SHARE if is_dear else 1):
            return True
        if change is [one for one in self._space.changes if one.name == change.name][-1]:
            self.board = self.board.passing_over(
                change.name, f"it would take about {progress.duration(needed)}"
            )
        return False

    def _sample_size(self, held: Built) -> int:
        if not self._sampled:
            affordable = self._spare() / held.seconds_for_each if self._clock.is_limited else self._total
            size = max(int(_SAMPLED_SHARE * affordable), FEWEST_SAMPLED)
            self._sampled = min(size, ENOUGH_EXAMPLES, self._manifest.split(TRAIN).records)
        return self._sampled

    def _backbone(self, model: str, depth: float = 1) -> str:
        if (model, 0) not in self._backbones:
            size = next(
                (one.megabytes for one in self._space.everything() if one.choices.get("model") == model), 0
            )
            progress.note(f"Fetching {model} ({size:,} MB), unless it is cached")
            strip_head(model, folder := f"{self._scratch}/{len(self._backbones)}")
            self._backbones[model, 0] = folder
        whole = self._backbones[model, 0]
        blocks = shorten.blocks_in(local_folder(whole), depth) if depth < 1 else 0
        if (model, blocks) not in self._backbones:
            shorten.write(local_folder(whole), blocks, folder := f"{self._scratch}/{len(self._backbones)}")
            self._backbones[model, blocks] = folder
        return self._backbones[model, blocks]

    def _view(self, choices: Choices) -> View:
        return self._space.view_of(self._backbone(choices.get("model", ""), choices.get("depth", 1)), choices)

    def _build(self, choices: Choices) -> Built:
        view = self._view(choices)
        began = time.monotonic()
        embedder = view.factory(local_folder(view.backbone), self._total, self._asked.cache)
        vectors = list(embedder.compute(record.data for record in self.probed[:2]))
        self._build_seconds = time.monotonic() - began
        each = timing.seconds_for_each(embedder, view.size_of, self.probed)
        self._rate = view.operations / each
        uncached = embedder.missing_share(self.probed)
        return Built(
            choices,
            view,
            embedder,
            self._build_seconds,
            each,
            uncached,
            len(vectors[0]),
            seconds=self._build_seconds,
        )

    def _better(self, held: Built, change: Change) -> Built:
        view = self._view(choices := {**held.choices, **change.choices})
        if (view.backbone, view.architecture) == (held.view.backbone, held.view.architecture):
            return held
        new = self._build(choices)
        wins, gain, count, scores = self._sample().compare(held, new, self._sampled)
        pays = self._to_extract(new) * (1 - count / self._total) < self._spare()
        slows_training = self._spare() < _TRAINING_PASSES * self._total * new.seconds_for_each
        if change.needs_time and self._training_may_win() and slows_training:
            pays = pays and gain.value > _TRAINING_MENDS * (1 - scores[0])
        self._show(held, scores[0], count)
        pays = pays and wins and self.limits.fits(new)
        verdict = "so left" if not wins else "so taken" if pays else "but too slow"
        self._show(new, scores[1], count, f"{gain.describe()}, {verdict}")
        return new if wins and pays else held

    def _show(self, built: Built, score: float, count: int, outcome: str = "") -> None:
        """Puts a view on the board, once for each part of the sample on which a choice was made."""
        name = f"{built.view.name}, sampled"
        scored_on = f"a sample of {count:,} training {self._format.noun}s"
        if (name, scored_on) not in ((one.candidate, one.scored_on) for one in self.board.candidates):
            cost = dict(built.cost(built.seconds))
            row = Candidate(**cost, candidate=name, score=score, scored_on=scored_on, outcome=outcome)
            self.board = self.board.plus([row])
            built.seconds = 0

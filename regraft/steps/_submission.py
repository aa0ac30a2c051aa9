"""Stores a trained model in a registry: as a new version with its verdict, or as a repair of the last."""

import contextlib
import tempfile
from dataclasses import dataclass
from typing import Any

from regraft import storage
from regraft.data import label_map
from regraft.data.corrections import Corrections
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TEST, UNSPLIT
from regraft.errors import DamagedError, RegraftError, join_first
from regraft.evaluation import data_changes, gate, run_outputs
from regraft.evaluation.metrics import Marks, Metrics, RecordsAddress, subject_of
from regraft.evaluation.paired import Candidate
from regraft.evaluation.verdict import Verdict
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.registry import Registry, integrity
from regraft.registry.entries import Entry, Version, now
from regraft.registry.history import History
from regraft.settings import GateOptions
from regraft.steps import report
from regraft.steps._earlier_versions import CannotJudgeError, EarlierVersions, seen_digests
from regraft.storage import fingerprints
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import task_named


@dataclass(frozen=True)
class Trained:
    """The outputs of the earlier steps."""

    model: str
    records: str
    evaluation: str
    findings: str

    def files(self) -> dict[str, str]:
        """Returns the path of each file that a version takes from them, by its name."""
        index = ExampleIndex.read(self.records).files()
        return run_outputs.files(self.model, self.records, self.evaluation, self.findings) | index

    def page(self, verdict: Verdict, version: Version) -> bytes:
        context = report.RunContext.of_version(version)
        return report.render(self.model, self.records, self.evaluation, self.findings, verdict, context)


class PendingVersion:
    """A version whose files are in the registry, and which the log does not name yet."""

    def __init__(
        self,
        registry: Registry,
        version: Version,
        trained: Trained,
        options: GateOptions,
        cache: FeatureCache,
        run: str,
    ) -> None:
        self._registry = registry
        self._trained = trained
        self._options = options
        self._run = run
        self._examples = ExampleIndex.read(trained.records)
        split = Metrics.read(trained.evaluation).split
        self._test = [one[:3] for one in self._examples.examples(split)]
        self._groups = list(self._examples.group_keys(split) or ())
        manifest = Manifest.read(trained.records)
        self._slices = self._examples.slices(split, manifest.slice_by)
        self._new_names = manifest.reading.label_map
        has_marks = storage.is_file(f"{trained.evaluation}/{Marks.FILE}")
        marks = Marks.read(trained.evaluation) if has_marks else None
        subjects = ("", subject_of(trained.model, trained.records))  # release 0.1 recorded none
        if marks and (len(marks.points) != len(self._test) or marks.subject not in subjects):
            raise RegraftError(
                "The evaluation is not of this model and these records. Give evaluate and promote the same."
            )
        scored_as = marks or ModelCard.read(trained.model)
        objective = task_named(version.task).objective_for(scored_as)
        self._measure = objective.measure(scored_as.measure)
        tested = [digest for _, _, digest in self._test]
        seen = seen_digests(trained.model, trained.records, split, tested)
        self._test_share = (
            sum(1 for _ in self._examples.digests(TEST)) / len(tested) if split == UNSPLIT else 1
        )

        self._version = registry.reserve(version)
        self.folder = registry.folder_of(self._version.number)
        run_outputs.copy(files := trained.files(), self.folder)
        self._checksums = {name: fingerprints.of_file(path) for name, path in files.items()}
        self._new = Candidate(
            self._version.number, version.labels, seen, objective.from_marks(marks) if marks else None
        )
        scored = {ExampleIndex.FILE, *run_outputs.files("", "", trained.evaluation)} - {RecordsAddress.FILE}
        results = {name: self._checksums[name] for name in scored if not name.startswith(integrity.MODEL)}
        self._earlier = EarlierVersions(
            registry, trained.records, split, tested, cache, self._new, results, options.precision
        )

    def entry(self, history: History) -> Entry:
        """Judges the version, and stores its verdict and report. Returns its entry for the log."""
        verdict = self._judge(self._registry.proved(history))
        number = self._version.number if verdict.outcome == "promoted" else history.number
        reasons = verdict.reasons + self._registry.warnings(history)
        if self._version.changed:
            reasons.append(
                f"Changed since version {self._version.previous}: {', '.join(self._version.changed)}."
            )
        if verdict.outcome == "refused":
            reasons += self._registry.alarm(history.refusals_in_a_row + 1)
        if verdict.outcome != "promoted":
            reasons.append(history.describe_current())
        fields = {"reasons": reasons, "time": now(), "current": number}
        verdict = verdict.model_copy(update=fields | {"version": self._version.number, "folder": self.folder})
        files = {
            run_outputs.REPORT: self._trained.page(verdict, self._version),
            Verdict.FILE: verdict.to_bytes(),
        }
        for name, data in files.items():
            storage.write_bytes(f"{self.folder}/{name}", data)
        files[Version.FILE] = self._version.to_bytes()
        return Entry(
            **verdict.model_dump(include={*fields, "outcome", "measure", "gains"}),
            by=self._run,
            version=self._version,
            checksums=self._checksums | {name: fingerprints.of_bytes(data) for name, data in files.items()},
        )

    def _judge(self, history: History) -> Verdict:
        current = history.current
        version = self._version
        if current and current.task != version.task:
            raise RegraftError(
                f'{self._registry.name} holds models for the task "{current.task}". Use another.'
            )
        try:
            choice = self._earlier.choose(history, self._measure.name)
        except CannotJudgeError as error:
            by_hand = self._registry.command("promote", version.number)
            kept = (
                f"The new model is kept as version {version.number}. To make it current unjudged: {by_hand}"
            )
            return Verdict(outcome="stopped", reasons=[str(error), kept])
        rules = self._measure, self._options, history.tried, choice.leads, self._groups, self._test_share
        verdict = gate.decide(self._test, self._new, choice.earlier, *rules, self._slices)
        objections = self._objections(history)
        update: dict[str, Any] = {}
        offers = []
        if current:
            earlier = self._earlier_data(history)
            if current.inputs.data != version.inputs.data:
                objections += self._data_objections(earlier, verdict)
            if earlier and earlier[0].number == verdict.compared_with:
                update["changes"] = data_changes.changes(earlier[1], self._examples)
            offers = self._offer_of_map(*earlier) if earlier else []
        reasons = objections + verdict.reasons
        if objections or verdict.outcome == "refused":
            update["outcome"] = "refused"
            remedy = offers or ["Next: see in the report what changed in the data, mend that and run again."]
            by_hand = self._registry.command("promote", version.number)
            reasons += [*remedy, f"To use this model all the same, run: {by_hand}"]
        return verdict.model_copy(update=update | {"reasons": reasons + choice.warnings})

    def _offer_of_map(self, earlier: Version, before: ExampleIndex) -> list[str]:
        if not (lost := set(label_map.classes(earlier.labels, self._new_names)) - set(self._version.labels)):
            return []
        likely = data_changes.likely_map(before, self._examples, lost)
        lines = "".join(f"\n    {label_map.line(*pair)}" for pair in likely.items())
        return [f"Next: if you meant that, run again with --label-map, and a file that has:{lines}"]

    def _earlier_data(self, history: History) -> tuple[Version, ExampleIndex] | None:
        """Returns the current version's examples or, if they are damaged, those of one that was current.

        Never a refused version's, whose labels may be the very thing that was wrong.
        """
        for number in reversed(history.standing):
            with contextlib.suppress(DamagedError):
                examples = ExampleIndex.read(self._registry.folder_of(number))
                return history.versions[number], data_changes.renamed(examples, self._new_names)
        return None

    def _data_objections(self, earlier: tuple[Version, ExampleIndex] | None, verdict: Verdict) -> list[str]:
        """Returns the changes to the data that may have harmed the model, and that no score would show."""
        by_hand = self._registry.command("promote", self._version.number)
        if not earlier:
            return [
                f"The current version's {ExampleIndex.FILE} is damaged, so nothing shows that the labels are "
                f"what they were. Restore it from a backup, or check them and run: {by_hand}"
            ]
        version, before = earlier
        objections = []
        corrected = Corrections.beside(self._trained.records)
        classes = label_map.classes(version.labels, self._new_names)
        if moved := data_changes.mix_up(before, self._examples, classes, corrected):
            objections.append(
                f"Since version {version.number}, {moved}. The scores go by the new labels, so they cannot "
                "show whether classes were swapped. If they were, put the labels back. "
                f"If you meant it, run: {by_hand}"
            )
        pair = verdict.comparison
        judged = set()
        if pair:
            judged = {row.label for row in pair.classes if row.examples >= (pair.min_class_examples or 0)}
        shrunk = data_changes.shrunk_classes(before, self._examples)
        if unjudged := [text for label, text in shrunk.items() if label not in judged]:
            objections.append(
                "These classes lost most of their training examples, and have too few test examples to show "
                f"the harm: {join_first(unjudged)}. Restore them or, if you meant it, run: {by_hand}"
            )
        return objections

    def _objections(self, history: History) -> list[str]:
        """Returns the reasons to refuse it, however well it scores."""
        current = history.current
        version = self._version
        objections = []
        if current and version.began and version.began < current.began:
            objections.append(
                f"Version {current.number} comes from a run that began later, and so read newer data."
            )
        for other in history.versions.values():
            is_later = current and other.number > current.number
            same = is_later and other.inputs == version.inputs
            if same and history.was_rolled_back(other.number) and not self._is_damaged(history, other.number):
                objections.append(
                    f"It is made of the same inputs as version {other.number}, which was rolled back."
                )
        return objections

    def _is_damaged(self, history: History, number: int) -> bool:
        """A rollback is the repair for a damaged model, and then says nothing against its inputs."""
        folder = self._registry.folder_of(number)
        checksums = history.added[number].checksums
        return integrity.has_model(folder) and bool(integrity.model_damage(f"{folder}/model", checksums))


def restore(
    registry: Registry, history: History, version: Version, trained: Trained, run: str
) -> Verdict | None:
    """Writes a version's damaged results again, if this run made the very same. If not, returns None."""
    folder = registry.folder_of(version.number)
    entry = history.added[version.number]
    damage = integrity.results_damage(folder, entry.checksums)
    if not damage or entry.outcome == "stopped" or integrity.model_damage(f"{folder}/model", entry.checksums):
        return None
    with tempfile.TemporaryDirectory() as scratch:
        version.write(scratch)
        files = trained.files() | {Version.FILE: f"{scratch}/{Version.FILE}"}
        if run_outputs.REPORT in damage and Verdict.FILE not in damage:
            files[run_outputs.REPORT] = f"{scratch}/{run_outputs.REPORT}"
            storage.write_bytes(files[run_outputs.REPORT], trained.page(Verdict.read(folder), version))
        same = {name: files[name] for name in damage if name in files}
        if any(
            name not in same or fingerprints.of_file(same[name]) != entry.checksums.get(name)
            for name in damage
        ):
            return None
        run_outputs.copy(same, folder)
    reason = f"Version {version.number}, which was {entry.outcome}, has its {join_first(damage)} again."
    logged = registry.record(
        lambda log: Entry(
            outcome="unchanged", reasons=[reason, log.describe_current()], by=run, current=log.number
        )
    )
    fields = logged.model_dump(include={"outcome", "reasons", "time", "current"})
    return Verdict(**fields, version=version.number, folder=folder)

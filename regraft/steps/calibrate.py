"""regraft calibrate: fits a classifier's temperature and its rule for abstaining again, on other data."""

import itertools
import tempfile
from collections.abc import Sequence

import numpy as np

from regraft import progress, storage
from regraft.classification import head_evidence, precision_target
from regraft.classification.evidence import Evidence, Part, Strangers
from regraft.classification.heads.problem import Problem
from regraft.classification.model import Classifier
from regraft.classification.precision_target import Targets
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import FOLDS, UNSPLIT
from regraft.errors import RegraftError, join_first
from regraft.evaluation.reference import MAX_VALIDATION_VECTORS, Reference
from regraft.evaluation.scope import Subspaces
from regraft.inference.load import model_folder
from regraft.model_card import Lineage, ModelCard
from regraft.objectives import objective_for
from regraft.objectives.calibration import Calibration, validation_limit
from regraft.objectives.results import map_to_model_labels
from regraft.records.manifest import NONE_TEST, Manifest
from regraft.steps.evaluate import list_for_scoring, write_unsplit
from regraft.storage import outputs
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import task_named
from regraft.tasks.settings import CalibrateOptions
from regraft.tasks.unseen import unseen_rows

_FEWEST_EXAMPLES = 30


def calibrate(model: str, data: str, out: str, options: CalibrateOptions) -> ModelCard:
    """Writes a model folder with the same network. A target that the options leave out stays the model's."""
    out = storage.resolve(out)
    folder = model_folder(model, options)
    task = task_named((card := ModelCard.read(folder)).task)
    if not task.frozen_features:
        raise RegraftError(f"{model} is for {task.title}, and only a classifier can be calibrated.")
    targets = _targets(card, options)
    listing = list_for_scoring(folder, model, data, options)
    outputs.refuse_outputs_inside([*listing.locations(), storage.resolve(model)], out)
    outputs.refuse_to_replace_another_kind(out, [ModelCard.FILE])
    with outputs.staged(out, ModelCard.FILE) as staging, tempfile.TemporaryDirectory(dir=staging) as scratch:
        write_unsplit(listing, folder, records := f"{scratch}/records", options, rejects_dir=out)
        loaded = task.load(folder, options)
        assert isinstance(loaded, Classifier)
        for name in set(storage.names_in(folder)) - {ModelCard.FILE}:
            if storage.is_file(f"{folder}/{name}") and not name.startswith("."):
                storage.copy(f"{folder}/{name}", f"{staging}/{name}")
        return _Calibrating(loaded, folder, records).write(targets, staging)


def _targets(card: ModelCard, options: CalibrateOptions) -> Targets:
    asked = Targets.asked(options, card.labels)
    own = {rule.label: rule.target_precision for rule in card.rules if rule.target_precision}
    overall = own.pop("", None)
    return Targets(asked.overall or overall, own | dict(asked.by_class))


class _Calibrating:
    """Holds what a model makes of those examples that it was not trained on."""

    def __init__(self, model: Classifier, folder: str, records: str) -> None:
        self._model = model
        self._records = records
        self._manifest = manifest = Manifest.read(records)
        self._index = ExampleIndex.read(records)
        self._lineage = Lineage.of_model(folder)
        numbers = self._class_numbers()
        unseen = unseen_rows(folder, records, UNSPLIT, count_validated=True)
        if len(unseen) < _FEWEST_EXAMPLES:
            raise RegraftError(
                f"Only {len(unseen):,} of the data's examples are new to the model, and calibrating takes "
                f"{_FEWEST_EXAMPLES}. Give labelled data that it was not trained on."
            )
        if left_out := manifest.split(UNSPLIT).examples - len(unseen):
            progress.note(f"Left out {left_out:,} examples that the model or an ancestor was trained on")
        rows = unseen[: validation_limit(len(model.card.labels))]
        labels, self._logits, self._features = self._outputs(UNSPLIT, rows)
        self._targets = model.objective.targets(
            [[numbers[n] for n in own] for own in labels], len(model.card.labels)
        )
        self._groups = precision_target.group_numbers(self._index, UNSPLIT, rows, Lineage(examples=[]))

    def _class_numbers(self) -> list[int]:
        """Returns the model's number for each of the data's labels."""
        card = self._model.card
        if objective_for(self._manifest) is not self._model.objective:
            raise RegraftError("The data's labels are not of the model's kind. Leave out --multi-label.")
        if card.renamed(self._manifest.reading.label_map).labels != card.labels:
            raise RegraftError(
                "--label-map renames the model's own classes, which takes training. Use regraft run."
            )
        names = map_to_model_labels(self._manifest.labels, card)
        if unknown := join_first(label for label, name in names.items() if name not in card.labels):
            raise RegraftError(
                f"The model does not know these classes: {unknown}.\n"
                "If it should abstain on one, give it to --none-label. --label-map can merge or drop several."
            )
        return [card.labels.index(names[label]) for label in self._manifest.labels]

    def _outputs(
        self, split: str, rows: Sequence[int]
    ) -> tuple[Sequence[Sequence[int]], np.ndarray, np.ndarray]:
        wanted = set(rows)
        every = itertools.islice(self._model.outputs(self._records, split, FeatureCache()), rows[-1] + 1)
        chosen = (
            (one.labels, logits, features) for n, (one, logits, features) in enumerate(every) if n in wanted
        )
        labels, logits, features = zip(*chosen, strict=True)
        return labels, np.concatenate(logits), np.concatenate(features)

    def _evidence(self, calibration: Calibration, targets: Targets) -> tuple[Evidence, Part]:
        model = self._model
        seen = Problem(
            self._features,
            self._targets,
            len(model.card.labels),
            self._features.shape[1],
            objective=model.objective,
        )
        subspaces: Subspaces | None
        if model.scope:
            subspaces = model.scope.subspaces
            distances = head_evidence.distances_of(seen, subspaces)
        else:  # the training data is gone, so this data is summed up in its place
            subspaces = head_evidence.subspaces_of(seen)
            distances = head_evidence.distances_by_folds(
                seen, np.unique(self._groups, return_inverse=True)[1] % FOLDS
            )
        strangers = None
        if split := self._manifest.splits.get(NONE_TEST):
            _, logits, features = self._outputs(
                NONE_TEST, range(min(split.records, validation_limit(seen.classes)))
            )
            strangers = Strangers(calibration.apply(logits), features, split.records / self._manifest.written)
        part = Part(calibration.apply(self._logits), self._targets, self._groups, distances)
        evidence = Evidence(
            model.objective,
            model.card.labels,
            part,
            is_all_data=True,
            by_class=targets.by_class,
            subspaces=subspaces,
            strangers=strangers,
        )
        return evidence, part

    def write(self, targets: Targets, folder: str) -> ModelCard:
        model = self._model
        objective = model.objective
        balanced = any(step.get("class_weights") for step in model.card.made_from.settings.values())
        calibration = objective.calibrate(self._logits, self._targets, balanced, objective.measure())
        logits = calibration.apply(self._logits)
        change = 1 / np.mean(calibration.factor)
        progress.note(f"On {len(logits):,} examples, the temperature is multiplied by {change:.2f}")
        rules = []
        scope = None
        distances = None
        if targets.highest or model.card.abstention or NONE_TEST in self._manifest.splits:
            evidence, (_, _, _, distances) = self._evidence(calibration, targets)
            if not (rules := evidence.rules(targets.overall)):
                raise evidence.refusal(targets.overall)
            progress.note(evidence.describe(rules))
            scope = evidence.scope
        known = model.reference.vectors if model.reference else self._features[:0]
        features = known, self._features[:MAX_VALIDATION_VECTORS]
        seen = objective.observe(features, logits, self._targets, rules).scoped(scope, logits, distances)
        reading = model.card.made_from.reading
        none_label = {
            name: value for name, value in self._manifest.reading.settings.items() if name == "none_label"
        }
        reading = reading.model_copy(update={"settings": reading.settings | none_label})
        made_from = model.card.made_from.model_copy(
            update={"reading": reading, "calibrated_on": self._manifest.fingerprint}
        )
        decisions = objective.card_fields(rules, seen.thresholds) | {
            "scoped": bool(scope),
            "made_from": made_from,
        }
        card = ModelCard.create(**dict(model.card) | decisions)
        model.write_network(calibration, card, scope, folder)
        if model.reference:
            Reference.write(seen, folder)
        elif scope:
            scope.write(folder)
        self._lineage_after().write(folder)
        card.write(folder)
        return card

    def _lineage_after(self) -> Lineage:
        """Counts the data as validated on, so that no later score rests on it."""
        examples = itertools.chain(self._index.examples(), self._index.examples(NONE_TEST))
        sketches = ((one.digest, one.label, one.sketch) for one in self._index.examples() if one.sketch)
        lineage = self._lineage.add((), (one.digest for one in examples), sketches)
        return lineage.model_copy(update={"head_only": self._lineage.head_only})

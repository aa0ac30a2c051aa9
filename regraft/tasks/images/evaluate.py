"""Scores an image model on a split of records."""

from collections.abc import Sequence
from typing import NamedTuple

from regraft import progress, storage
from regraft.errors import RegraftError, join_first
from regraft.escaping import write_csv
from regraft.evaluation import classification
from regraft.evaluation.measures import BALANCED_ACCURACY
from regraft.evaluation.metrics import Confusion, Evaluation, PerExampleScores, Scorer
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data.records import read_split
from regraft.tasks.images.predict import ImageModel

_MISTAKES_LISTED = 20


class _Row(NamedTuple):
    """A row of predictions.csv."""

    file: str
    label: str
    predicted: str
    probability: float


def _map_to_model_labels(labels: list[str], card: ModelCard) -> dict[str, str]:
    """Maps the data's labels to the model's. The data may have only the numbers of the model's classes."""
    numbered = {str(number): label for label, number in card.made_from.source_ids.items()}
    names = {label: label if label in card.labels else numbered.get(label, label) for label in labels}
    if not set(names.values()) & set(card.labels):
        raise RegraftError(
            f"The data's labels ({join_first(labels)}) are none of the model's ({join_first(card.labels)}).\n"
            "Check --label-column, or name numeric labels with --label-names."
        )
    return names


def evaluate(model_folder: str, records: str, split: str, out: str, cache: FeatureCache) -> Scorer:
    manifest = Manifest.read(records)
    count = manifest.split(split).records
    names = _map_to_model_labels(manifest.labels, ModelCard.read(model_folder))
    model = ImageModel(model_folder)
    predictions = model.predict_records(read_split(records, manifest, split), count, cache)
    with progress.meter("Scoring", count):
        rows = [
            _Row(record.name, names[manifest.labels[record.label]], prediction.label, prediction.probability)
            for record, prediction in predictions
        ]
    with storage.open_write(f"{out}/predictions.csv") as file:
        write_csv(file, _Row._fields, sorted(rows))

    def score(positions: Sequence[int]) -> Evaluation:
        return _score([rows[n] for n in positions], sorted({*names.values(), *model.labels}), model.card)

    return score


def _score(rows: list[_Row], labels: list[str], card: ModelCard) -> Evaluation:
    truth, predicted = [row.label for row in rows], [row.predicted for row in rows]
    scores = classification.score(truth, predicted, labels)
    wrong = sorted((row for row in rows if row.label != row.predicted), key=lambda row: -row.probability)
    unknown = sorted(set(truth) - set(card.labels))
    warning = f"the model does not know these classes, so they count as wrong: {join_first(unknown)}."
    return Evaluation(
        scores.model_dump() | {"confident_mistakes": [row._asdict() for row in wrong[:_MISTAKES_LISTED]]},
        scores.summary(balanced=card.measure == BALANCED_ACCURACY.name),
        Confusion(scores.labels, scores.confusion_matrix) if scores.confusion_matrix else None,
        PerExampleScores.of_classifier(card.measure, truth, predicted, [row.probability for row in rows]),
        warning if unknown else "",
    )

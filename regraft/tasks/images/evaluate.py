"""Scores an image model on a split of records."""

from regraft import progress, storage
from regraft.data.splits import TRAIN
from regraft.errors import RegraftError, join_first
from regraft.escaping import csv_bytes
from regraft.evaluation import classification
from regraft.evaluation.metrics import Confusion, Evaluation, PerExampleScores
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data.records import read_split
from regraft.tasks.images.predict import ImageModel

_MISTAKES_LISTED = 20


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


def evaluate(model_folder: str, records: str, split: str, out: str, cache: FeatureCache) -> Evaluation:
    manifest = Manifest.read(records)
    count = manifest.split(split).records
    names = _map_to_model_labels(manifest.labels, ModelCard.read(model_folder))
    model = ImageModel(model_folder)
    predictions = model.predict_records(read_split(records, manifest, split), count, cache)
    with progress.meter("Scoring", count):
        rows = [
            (record.name, names[manifest.labels[record.label]], prediction.label, prediction.probability)
            for record, prediction in predictions
        ]
    header = ("file", "label", "predicted", "probability")
    storage.write_bytes(f"{out}/predictions.csv", csv_bytes(header, sorted(rows)))

    scored = manifest.split(split)
    counts = manifest.splits.get(TRAIN, scored).per_label or scored.per_label
    scores = classification.score(
        truth=[row[1] for row in rows],
        predicted=[row[2] for row in rows],
        labels=sorted({*names.values(), *model.labels}),
        majority=names[max(counts, key=counts.__getitem__)],
    )
    wrong = sorted((row for row in rows if row[1] != row[2]), key=lambda row: -row[3])
    mistakes = [dict(zip(header, row, strict=True)) for row in wrong[:_MISTAKES_LISTED]]
    per_example = PerExampleScores(
        measure="accuracy",
        baseline=f'always answering "{scores.majority_label}"',
        scores=[100 * (label == predicted) for _, label, predicted, _ in rows],
        baseline_scores=[100 * (row[1] == scores.majority_label) for row in rows],
        confidence=[row[3] for row in rows],
    )
    unknown = [label for label in manifest.labels if names[label] not in model.labels]
    warning = f"the model does not know these classes, so they count as wrong: {join_first(unknown)}."
    metrics = scores.model_dump() | {"confident_mistakes": mistakes}
    confusion = Confusion(scores.labels, scores.confusion_matrix)
    return Evaluation(metrics, scores.summary(), confusion, per_example, warning if unknown else "")

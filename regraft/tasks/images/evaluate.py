"""Scores an image model on a split of records."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from regraft import progress, storage
from regraft.errors import RegraftError, join_first
from regraft.escaping import write_csv
from regraft.evaluation import classification, gallery
from regraft.evaluation.measures import BALANCED_ACCURACY
from regraft.evaluation.metrics import Confusion, Evaluation, PerExampleScores, Scorer
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data.records import read_at, read_split
from regraft.tasks.images.data.transforms import center_crop
from regraft.tasks.images.model.heat_maps import HeatMaps
from regraft.tasks.images.predict import ImageModel


class ScoredImage(NamedTuple):
    """A row of predictions.csv."""

    file: str
    label: str
    predicted: str
    probability: float


def map_to_model_labels(labels: list[str], card: ModelCard) -> dict[str, str]:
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
    names = map_to_model_labels(manifest.labels, ModelCard.read(model_folder))
    model = ImageModel(model_folder)
    predictions = model.predict_records(read_split(records, manifest, split), count, cache)
    with progress.meter("Scoring", count):
        rows = [
            ScoredImage(
                record.name, names[manifest.labels[record.label]], str(answer.label), answer.probability
            )
            for record, answer in predictions
        ]
    with storage.open_write(f"{out}/predictions.csv") as file:
        write_csv(file, ScoredImage._fields, sorted(rows))

    def write_gallery(positions: Sequence[int], folder: str) -> None:
        _, labels, predicted, confidence = zip(*(rows[n] for n in positions), strict=True)
        chosen = [positions[n] for n in gallery.choose(labels, predicted, confidence)]
        spec, heat_maps, shown = model.network.architecture.preprocessing, HeatMaps(model.network), {}
        with progress.meter("Drawing heat maps", len(chosen)):
            for position, record in read_at(records, manifest, split, chosen):
                row, heat = rows[position], None
                if row.label != row.predicted:
                    grid = heat_maps(center_crop(record.data, spec), model.labels.index(row.predicted))
                    heat = (100 * grid).round().astype(int).tolist()
                shown[position] = gallery.Shown(**row._asdict(), heat=heat)
                progress.advance()
        examples = [shown[n] for n in chosen]
        gallery.Gallery(examples=examples, crop=spec.crop, squeezed=spec.squeezed).write(folder)

    def score(positions: Sequence[int]) -> Evaluation:
        scored = score_rows(
            [rows[n] for n in positions], sorted({*names.values(), *model.labels}), model.card
        )
        return dataclasses.replace(scored, write_gallery=functools.partial(write_gallery, positions))

    return score


def score_rows(rows: list[ScoredImage], labels: list[str], card: ModelCard) -> Evaluation:
    truth, predicted = [row.label for row in rows], [row.predicted for row in rows]
    scores = classification.score(truth, predicted, labels)
    wrong = sorted((row for row in rows if row.label != row.predicted), key=lambda row: -row.probability)
    unknown = sorted(set(truth) - set(card.labels))
    warning = f"the model does not know these classes, so they count as wrong: {join_first(unknown)}."
    return Evaluation(
        scores.model_dump()
        | {"confident_mistakes": [row._asdict() for row in wrong[: gallery.MOST_CONFIDENT]]},
        scores.summary(balanced=card.measure == BALANCED_ACCURACY.name),
        Confusion(scores.labels, scores.confusion_matrix) if scores.confusion_matrix else None,
        PerExampleScores.of_classifier(card.measure, truth, predicted, [row.probability for row in rows]),
        warning if unknown else "",
    )

"""Writes a run's to_label.csv: the unlabelled examples whose labels would improve its model most."""

import numpy as np

from regraft import progress, storage
from regraft.classification.heads.guided import MOST_LABELLED
from regraft.classification.model import Classifier
from regraft.data import kept_columns
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import UNSPLIT
from regraft.data.tables.table import HINT_COLUMN
from regraft.escaping import ZERO_WIDTH_SPACE, write_csv
from regraft.evaluation import worth_labelling
from regraft.evaluation.run_outputs import TO_LABEL
from regraft.records.manifest import UNLABELLED_SPLIT, UNTESTED, Manifest
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import task_named
from regraft.tasks.inputs import Input

_SIZE = 100


def write(model: Classifier, records: str, cache: FeatureCache, folder: str) -> None:
    """Each class without a label gets a row first. The test split plays no part."""
    manifest = Manifest.read(records)
    reader = task_named(manifest.task).inputs
    vectors = []
    rows = []
    # The records' order is random.
    for _, logits, features in model.outputs(
        records, UNLABELLED_SPLIT, cache, worth_labelling.MAX_CANDIDATES
    ):
        vectors.append(features[0])
        rows.append(model.objective.probabilities(logits)[0].astype(np.float32))
    probabilities = np.array(rows)
    split = UNSPLIT if manifest.cross_validated and not manifest.tested_apart else UNTESTED
    labelled = [features[0] for *_, features in model.outputs(records, split, cache, MOST_LABELLED)]
    counts = manifest.split(split).per_label
    lacking = [number for number, label in enumerate(model.card.labels) if not counts.get(label)]
    answers = probabilities.argmax(axis=1)
    picks = worth_labelling.choose(
        np.array(vectors),
        np.sqrt(1 - probabilities.max(axis=1) + 1e-3),
        max(_SIZE, len(lacking) * 5 // 4),
        labelled=np.array(labelled),
        classes=((answers == n) | (probabilities[:, n] == probabilities[:, n].max()) for n in lacking),
    )
    record_at = dict(model.record_format.read_at(records, manifest, UNLABELLED_SPLIT, picks))
    examples = zip(range(len(vectors)), ExampleIndex.read(records).examples(UNLABELLED_SPLIT), strict=False)
    kept = [example.kept for _, example in examples]

    def cells(position: int) -> tuple[object, ...]:
        record = record_at[position]
        own = reader.to_label(Input(record.name, record.data, digest=record.digest), folder)
        confidence = round(float(probabilities[position].max()), 4)
        return *own, model.card.labels[answers[position]], confidence, record.name, record.digest

    header = (*reader.label_columns(manifest.reading), HINT_COLUMN, "confidence", "source", "sha256")
    table = kept_columns.table(header, ((cells(n), kept[n]) for n in picks), manifest.kept)
    with storage.open_write(f"{folder}/{TO_LABEL}") as file:
        write_csv(file, *table, guard=ZERO_WIDTH_SPACE)
    progress.note(f"{TO_LABEL} has the {len(picks):,} examples that are most worth labelling")

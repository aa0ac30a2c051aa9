"""A run's to_label.csv: the unlabelled examples whose labels would improve its model most, or score it.

The most useful examples are far harder than the rest, so a score on them would be far too low. They are
chosen only among those that the hash would put in the train split. A fifth of the rows are drawn at
random from the others.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from regraft import progress, storage
from regraft.classification.heads.guided import MOST_LABELLED
from regraft.classification.model import Classifier
from regraft.data import kept_columns, splits
from regraft.data.corrections import Corrections
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TRAIN, UNSPLIT
from regraft.data.tables.table import HINT_COLUMN
from regraft.escaping import ZERO_WIDTH_SPACE, write_csv
from regraft.evaluation import worth_labelling
from regraft.evaluation.run_outputs import TO_LABEL
from regraft.records.manifest import UNLABELLED_SPLIT, UNTESTED, Manifest
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import task_named
from regraft.tasks.inputs import Input

_SIZE = 100
_RANDOM_EVERY = 5


def chosen_on_merit(records: str) -> set[str]:
    """Returns the hashes of the examples that were labelled in a to_label.csv, but not drawn at random."""
    given = {correction.sha256 for correction in Corrections.beside(records).corrections}
    return given.intersection(ExampleIndex.read(records).digests(TRAIN))


def write(model: Classifier, records: str, cache: FeatureCache, folder: str) -> None:
    """Each class without a label gets a row first. The test split plays no part."""
    manifest = Manifest.read(records)
    reader = task_named(manifest.task).inputs
    # The records' order is random.
    outputs = model.outputs(records, UNLABELLED_SPLIT, cache, worth_labelling.MAX_CANDIDATES)
    logits, vectors = map(np.concatenate, zip(*(output[1:] for output in outputs), strict=True))
    probabilities = model.objective.probabilities(logits)
    examples = list(itertools.islice(ExampleIndex.read(records).examples(UNLABELLED_SPLIT), len(vectors)))
    shares = splits.shares(manifest.settings["split"])
    places = (
        splits.assign(one.group or one.digest, manifest.settings["split_seed"], shares) for one in examples
    )
    is_held_out = np.array([place != TRAIN and not manifest.tested_apart for place in places])

    split = UNSPLIT if manifest.cross_validated and not manifest.tested_apart else UNTESTED
    labelled = np.array([features[0] for *_, features in model.outputs(records, split, cache, MOST_LABELLED)])
    counts = manifest.split(split).per_label
    lacking = [number for number, label in enumerate(model.card.labels) if not counts.get(label)]
    size = max(_SIZE, len(lacking) * _RANDOM_EVERY // (_RANDOM_EVERY - 1) + 1)
    drawn = np.flatnonzero(is_held_out)[: size // _RANDOM_EVERY].tolist()
    rest = np.flatnonzero(~is_held_out)
    picks = rest[
        _most_useful(vectors[rest], probabilities[rest], labelled, lacking, size - len(drawn))
    ].tolist()
    # In among the others, so that there is a score wherever the user stops.
    for number, position in enumerate(drawn, start=1):
        picks.insert(number * _RANDOM_EVERY - 1, position)
    record_at = dict(model.record_format.read_at(records, manifest, UNLABELLED_SPLIT, picks))

    def cells(position: int) -> tuple[object, ...]:
        record = record_at[position]
        own = reader.to_label(Input(record.name, record.data, digest=record.digest), folder)
        row = probabilities[position]
        return *own, model.card.labels[row.argmax()], round(float(row.max()), 4), record.name, record.digest

    header = (*reader.label_columns(manifest.reading), HINT_COLUMN, "confidence", "source", "sha256")
    table = kept_columns.table(header, ((cells(n), examples[n].kept) for n in picks), manifest.kept)
    with storage.open_write(f"{folder}/{TO_LABEL}") as file:
        write_csv(file, *table, guard=ZERO_WIDTH_SPACE)
    progress.note(f"{TO_LABEL} has the {len(picks):,} examples that are most worth labelling")


def _most_useful(
    vectors: np.ndarray, probabilities: np.ndarray, labelled: np.ndarray, lacking: Sequence[int], size: int
) -> list[int]:
    if not len(vectors):
        return []
    answers = probabilities.argmax(axis=1)
    classes = ((answers == n) | (probabilities[:, n] == probabilities[:, n].max()) for n in lacking)
    worth = np.sqrt(1 - probabilities.max(axis=1) + 1e-3).astype(np.float32)
    return worth_labelling.choose(vectors, worth, size, labelled=labelled, classes=classes)

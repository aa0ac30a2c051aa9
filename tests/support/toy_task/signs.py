"""A whole third task: tell a number's sign, from a .numbers file with lines like "-3.5 negative"."""

import math
import os
from typing import ClassVar

import numpy as np

from regraft import storage
from regraft.data import accounting, manifest_writer
from regraft.data.listing import ListedFile, Listing, Source
from regraft.evaluation.metrics import Evaluation
from regraft.model_card import ModelCard, Provenance, Score
from regraft.objectives.class_rows import ClassRows
from regraft.objectives.single_label import Prediction
from regraft.parallel import batched
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import write_records
from regraft.storage import fingerprints, outputs
from regraft.tasks.base import ModelOutput, ModelSummary, Task
from regraft.training.protocol import Job, Recipe

LABELS = ["negative", "positive"]


def graph(steps):
    records = steps.preprocess(for_training=True).outputs["records"]
    steps.continue_if_changed(records)
    model = steps.fine_tune(records=records).after(steps.count_records(records=records)).outputs["model"]
    return steps.finish(model, records)


def read_split(records, split):
    pairs = [record.decode().split() for record in Manifest.read(records).records(records, split)]
    return np.float32([number for number, _ in pairs]), np.int32([LABELS.index(label) for _, label in pairs])


class SignModel:
    def __init__(self, folder):
        self.card = ModelCard.read(folder)

    def predict(self, inputs):
        slope, border = self.card.network["slope"], self.card.network.get("border", 0)
        return [1 / (1 + math.exp(-slope * (number - border))) for number in inputs]


class SignJob(Job):
    """Logistic regression with one weight. It starts with the wrong sign, so it must be trained."""

    measure, validate_first, trial_epochs, xla, variable_length = "accuracy", False, 0, False, ()
    scored_examples = 0

    def __init__(self, records, options):
        import keras

        self._train, self._validation = (read_split(records, split) for split in ("train", "validation"))
        self.examples = len(self._train[0])
        self.recipe = Recipe.from_options(
            options, epochs=2, batch_size=8, learning_rate=0.5, weight_decay=0, patience=2
        )
        self.made_from = Provenance(
            data_fingerprint=Manifest.read(records).fingerprint,
            checkpoint="",
            checkpoint_fingerprint="",
            seed=options.seed,
            settings={"fine_tune": self.recipe.model_dump()},
        ).with_versions()
        self._slope = keras.Variable(-1.0)
        self.trainable = self.state = [self._slope]

    def optimizer(self, steps):
        from regraft.training.optimizer import adamw

        return adamw(self.recipe, steps, self.trainable)

    def batches(self, epoch, skip):
        numbers, labels = self._train
        for rows in list(batched(range(self.examples), self.recipe.batch_size))[skip:]:
            yield {"numbers": numbers[rows], "labels": labels[rows]}

    def losses(self, batch):
        import tensorflow as tf

        logits = self._slope * batch["numbers"]
        return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(batch["labels"], tf.float32), logits)

    def validate(self):
        numbers, labels = self._validation
        loss = np.mean(self.losses({"numbers": numbers, "labels": labels}))
        return Score(value=np.mean((self._slope.numpy() * numbers > 0) == labels), loss=loss)

    def export(self, folder):
        return LABELS, {"slope": float(self._slope.numpy())}


class SignTask(Task):
    title = "sign detection"
    defaults: ClassVar = {"scratch": {"model": "slope"}}

    def recognises(self, path):
        return path.endswith(".numbers")

    def list_data(self, data, validation_data, test_data, options):
        path = storage.resolve(data)
        file = ListedFile(os.path.basename(path), version=fingerprints.of_file(path))
        rows = len(storage.read_bytes(path).decode().splitlines())
        source = Source(location=path, folder=os.path.dirname(path), about="numbers", rows=rows)
        return Listing(task="signs", sources=[source], files=[file], ignored=0)

    def account_for(self, listing, scratch, options):
        path = listing.sources[0].location
        rows = [
            accounting.Row(path, number, label, len(number), digest=fingerprints.of_values(number))
            for number, label in map(str.split, storage.read_bytes(path).decode().splitlines())
        ]
        return accounting.assign_splits(rows, listing, options)

    def preprocess(self, listing, out, options, for_training, rejects_dir="", backbone=""):
        account = self.account_for(listing, "", options)
        manifest = manifest_writer.plan(listing, account, options)
        with outputs.staged(out, Manifest.FILE) as staging:
            for name, split in manifest.splits.items():
                rows = iter(account.splits[name])
                for shard in split.shards:
                    members = [next(rows) for _ in range(shard.records)]
                    write_records(
                        f"{staging}/{shard.file}", [f"{r.name} {r.label}".encode() for r in members]
                    )
            manifest_writer.finish(account, manifest, staging)
        return manifest

    def check_model(self, backbone, name, options):
        return ModelSummary("with one weight")

    def training(self, records, start, options, devices, work):
        return SignJob(records, options)

    def evaluate(self, model, records, split, out, options, cache):
        numbers, labels = read_split(records, split)
        chances = np.array(SignModel(model).predict(numbers))

        def score(rows):
            truth, predicted = ([LABELS[int(ids[n])] for n in rows] for ids in (labels, chances > 0.5))
            confidence = np.maximum(chances, 1 - chances)[rows].tolist()
            scores = ClassRows.of(truth, predicted, confidence)
            metrics = {"examples": len(rows), "accuracy": np.mean(scores.scores)}
            return Evaluation(metrics, f"accuracy {metrics['accuracy']:.1%}", rows=scores)

        return score

    def load(self, folder, options):
        return SignModel(folder)

    def read_inputs(self, arguments):
        return [float(argument) for argument in arguments]

    def read_instance(self, instance, index):
        return float(instance)

    def infer(self, model, prepared, expected):
        for chance in model.predict(list(prepared)):
            probabilities = dict(zip(LABELS, (1 - chance, chance), strict=True))
            yield ModelOutput(Prediction(LABELS[chance > 0.5], max(chance, 1 - chance), probabilities))


TASK = SignTask()

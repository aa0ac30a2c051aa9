"""An entity tagger, as `regraft.load` returns it."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from regraft import progress, storage
from regraft.data import kept_columns, label_map
from regraft.data.example_index import ExampleIndex
from regraft.errors import RegraftError, join_first
from regraft.evaluation.metrics import Scorer
from regraft.evaluation.reference import Reference
from regraft.model_card import ModelCard
from regraft.objectives.formatters import ModelOutput
from regraft.records.manifest import Manifest
from regraft.settings.reading import LabelMap
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.base import Model
from regraft.tasks.entities import scoring
from regraft.tasks.entities.backbone import TaggerCheckpoint, window_length
from regraft.tasks.entities.data.records import read_documents
from regraft.tasks.entities.decoding import TaggedText, Tagging
from regraft.tasks.entities.network import TagNetwork, runner
from regraft.tasks.entities.objective import entity_fields
from regraft.tasks.entities.runtime import EntityPredictor
from regraft.tasks.entities.settings import EntitySettings
from regraft.tasks.entities.tagger import Tagger
from regraft.tasks.inputs import refuse_mapping
from regraft.tasks.plain_texts import prepared
from regraft.tokens.encoders import reading_model_folder
from regraft.training.memory import allocating_weights
from regraft.training.precision import inference_precision


class EntityModel(EntityPredictor, Model):
    def __init__(self, folder: str, options: EntitySettings, precision: str | None = None) -> None:
        """Opens a model folder. `precision` is a Keras dtype policy, by default that of this machine."""
        self.card = ModelCard.read(folder)
        trained = Tagging.model_validate(self.card.network)
        with reading_model_folder():
            checkpoint = TaggerCheckpoint(folder)
            weights = checkpoint.model_weights(len(trained.tags))
        length = window_length(checkpoint.config, options.max_seq_length, trained.max_seq_length)
        self.tagger = Tagger(checkpoint.tokenizer, trained.model_copy(update={"max_seq_length": length}))
        with allocating_weights():
            self.network = TagNetwork(
                checkpoint.config, weights, precision or inference_precision(options.precision)
            )
        self._run = runner(self.network, self.tagger)
        self._reference = Reference.read(folder)

    def listed(self, inputs: Any) -> list[Any]:
        """An input is a string, which is never taken for a path."""
        refuse_mapping(inputs)
        is_one = isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable)
        return [inputs] if is_one else list(inputs)

    def predict_list(self, inputs: list[Any]) -> list[TaggedText]:
        texts = prepared(inputs, self.prepare)
        return [inferred.prediction for inferred in self.infer(texts, len(texts))]

    def infer(self, texts: Iterable[str], expected: int) -> Iterator[ModelOutput]:
        try:
            for prediction, _, _, features in self.tagger.tag(texts, self._run):
                score = float(self._reference.unfamiliarity(features[None])[0]) if self._reference else None
                yield ModelOutput(dataclasses.replace(prediction, unfamiliarity=score), score, features)
        except FloatingPointError:
            raise RegraftError("The model's output is not finite. Check its weights.") from None

    def evaluate(self, records: str, split: str, out: str, cache: FeatureCache) -> Scorer:
        listed = (manifest := Manifest.read(records)).split(split)
        new_names = manifest.reading.label_map
        labels = label_map.classes(self.card.labels, new_names)
        if listed.per_label and listed.per_label.keys().isdisjoint(labels):
            raise RegraftError(
                f"The data's types are {join_first(listed.per_label)}, and the model's are "
                f"{join_first(self.card.labels)}. Spell them alike."
            )
        index = ExampleIndex.read(records)
        results = scoring.Results(labels, list(index.group_keys(split) or ()))
        documents, copies = itertools.tee(read_documents(records, split))
        outputs = self.infer((copy.text for copy in copies), listed.examples)
        with (
            progress.meter("Scoring", listed.examples),
            storage.open_write(f"{out}/predictions.jsonl") as file,
        ):
            for document, (given, *_), example in zip(documents, outputs, index.examples(split), strict=True):
                prediction = _renamed(given, new_names)
                results.add(document.spans, prediction)
                fields = {
                    "name": document.name,
                    "input": document.text,
                    "entities": entity_fields(prediction.entities),
                }
                fields = kept_columns.beside(fields, example.kept)
                file.write(json.dumps(fields, ensure_ascii=False).encode() + b"\n")
        return results.score


def _renamed(prediction: TaggedText, new_names: LabelMap) -> TaggedText:
    named = ((entity, new_names.get(entity.label, entity.label)) for entity in prediction.entities)
    entities = [dataclasses.replace(entity, label=label) for entity, label in named if label]
    return dataclasses.replace(prediction, entities=entities)

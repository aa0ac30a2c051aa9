"""The objective of entities, and how a prediction of them is worded."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any

from regraft.data import splits
from regraft.data.accounting import Account
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.objectives.base import Labelled, Objective
from regraft.objectives.counted import CountObjective
from regraft.objectives.formatters import Formatter, Ranked, Reply
from regraft.settings import RecordOptions
from regraft.tasks.entities.data.forms.marked_table import marked_up
from regraft.tasks.entities.decoding import Entity, TaggedText

_NO_ENTITY = "(no entity)"


def entity_fields(entities: Iterable[Entity]) -> list[dict[str, Any]]:
    return list(map(dataclasses.asdict, entities))


def times_predicted(predictions: Iterable[TaggedText], labels: Sequence[str]) -> list[int]:
    """Counts the texts that have each type, and last those that have none."""
    kinds = ({entity.label for entity in prediction.entities} or {_NO_ENTITY} for prediction in predictions)
    counts = collections.Counter(label for own in kinds for label in own)
    return [counts[label] for label in (*labels, _NO_ENTITY)]


class EntityFormatter(Formatter):
    """The user's threshold leaves out the entities below it. The model never abstains from a whole text."""

    answer_key = "entities"
    confidence_key = "confidence"

    def __init__(self, card: ModelCard, threshold: float | None = None, top_k: int | None = None) -> None:
        super().__init__(card, 0, None)
        self.classes = [*card.labels, _NO_ENTITY]
        self._least = threshold or 0

    def _kept(self, entities: Iterable[Entity]) -> list[Entity]:
        return [entity for entity in entities if entity.probability >= self._least]

    def best(self, prediction: TaggedText) -> tuple[str, float]:
        return marked_up(
            prediction.input, (entity.span() for entity in prediction.entities)
        ), prediction.confidence

    def rank(self, prediction: TaggedText, count: int) -> Ranked:
        likeliest = sorted(prediction.entities, key=lambda entity: -entity.probability)
        return [(entity.label, entity.probability) for entity in likeliest[:count]]

    def reply(self, prediction: TaggedText) -> Reply:
        """Each entity travels as JSON, in the place of a ranked answer."""
        entities = [
            (json.dumps(fields), fields["probability"]) for fields in entity_fields(prediction.entities)
        ]
        return Reply(*self.best(prediction), entities)

    @staticmethod
    def _entities_in(reply: Reply) -> list[Entity]:
        return [Entity(**json.loads(text)) for text, _ in reply.ranked]

    def fields(self, prediction: TaggedText) -> dict[str, Any]:
        return {"entities": entity_fields(self._kept(prediction.entities))}

    def field_names(self) -> list[str]:
        return ["entities"]

    def printed(self, prediction: TaggedText) -> Ranked:
        return [
            (f"{entity.text} ({entity.label})", entity.probability)
            for entity in self._kept(prediction.entities)
        ]

    def columns(self) -> list[str]:
        return ["entities", "confidence", "unfamiliarity"]

    def cells(self, reply: Reply, unfamiliarity: object) -> list[object]:
        entities = entity_fields(self._kept(self._entities_in(reply)))
        return [json.dumps(entities, ensure_ascii=False), reply.confidence, unfamiliarity]

    def counted(self, reply: Reply) -> list[str]:
        return sorted({entity.label for entity in self._entities_in(reply)}) or [_NO_ENTITY]


class EntityObjective(CountObjective):
    formatter = EntityFormatter

    def refuse_untrainable(self, account: Account, options: RecordOptions) -> None:
        super().refuse_untrainable(account, options)
        if empty := [split for split in splits.SPLITS if not account.per_label(split)]:
            raise RegraftError(
                f"The {' and the '.join(empty)} split has no entities. Add texts that have some, or try "
                "another --split. Texts that nobody marked are for predict."
            )


OBJECTIVES = (EntityObjective(),)


def objective_for(labelled: Labelled) -> Objective:
    return OBJECTIVES[0]

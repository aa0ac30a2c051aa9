"""The objective of extractive answers."""

from typing import Any

from regraft.data import splits
from regraft.data.accounting import Account
from regraft.errors import RegraftError
from regraft.evaluation.measures import mean_score
from regraft.objectives.base import Labelled, Objective
from regraft.objectives.formatters import Formatter, Ranked
from regraft.settings import RecordOptions
from regraft.tasks.qa.data.squad import ANSWERABLE, WITHHELD


class SpanFormatter(Formatter):
    def best(self, prediction: Any) -> tuple[str, float]:
        return prediction.answer, prediction.score

    def rank(self, prediction: Any, count: int) -> Ranked:
        texts = (span.text for span in prediction.candidates[:count])
        return list(zip(texts, prediction.probabilities(), strict=False))

    def identify(self, given: Any, prediction: Any) -> tuple[str, Any]:
        return "id", prediction.id


class SpanObjective(Objective):
    measures = (mean_score("F1"),)
    formatter = SpanFormatter
    unit = 100

    def refuse_untrainable(self, account: Account, options: RecordOptions) -> None:
        super().refuse_untrainable(account, options)
        if ANSWERABLE not in account.per_label(splits.TRAIN) or WITHHELD in account.per_label(
            splits.VALIDATION
        ):
            raise RegraftError(
                "The training or validation questions have no answers. Give such a file to --test-data, "
                'or to predict.\nIf it has answers, name their key or column "answers". If it lists images, '
                "give --task images."
            )

    def vertex_metrics(self, metrics: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        # The schema has no F1.
        exact = metrics["exact_match"]
        return "question_answering", {} if exact is None else {"exactMatch": exact / 100}


OBJECTIVES = (SpanObjective(),)


def objective_for(labelled: Labelled) -> Objective:
    return OBJECTIVES[0]

from dataclasses import replace

from regraft.evaluation.measures import mean_score
from regraft.objectives.base import Labelled, Objective
from regraft.objectives.formatters import Formatter

LABELS = ["negative", "positive"]
# A measure of its own: a right answer counts as much as the model was sure of it.
SURE_ACCURACY = replace(
    mean_score("sure accuracy"), encode=lambda rows: (rows.scores * rows.confidence)[:, None]
)


class SignFormatter(Formatter):
    """A prediction is the chance that the number is positive."""

    answer_key = "sign"

    def best(self, prediction: float) -> tuple[str, float]:
        return LABELS[prediction > 0.5], max(prediction, 1 - prediction)


class SignObjective(Objective):
    measures = (mean_score("accuracy"), SURE_ACCURACY)
    formatter = SignFormatter


OBJECTIVES = (SignObjective(),)


def objective_for(labelled: Labelled) -> Objective:
    return OBJECTIVES[0]

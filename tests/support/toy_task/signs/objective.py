from regraft.evaluation.measures import mean_score
from regraft.objectives.base import Objective
from regraft.objectives.formatters import Formatter

LABELS = ["negative", "positive"]


class SignFormatter(Formatter):
    """A prediction is the chance that the number is positive."""

    answer_key = "sign"

    def best(self, prediction):
        return LABELS[prediction > 0.5], max(prediction, 1 - prediction)


class SignObjective(Objective):
    measures = (mean_score("accuracy"),)
    formatter = SignFormatter


OBJECTIVES = (SignObjective(),)


def objective_for(labelled):
    return OBJECTIVES[0]

"""An `Objective` for each kind of label. This package is the `objective` of any task that has none itself."""

from regraft.objectives.base import Labelled
from regraft.objectives.classifier import ClassifierObjective
from regraft.objectives.multi_label import MultiLabel
from regraft.objectives.single_label import SingleLabel

SINGLE_LABEL = SingleLabel()
MULTI_LABEL = MultiLabel()
OBJECTIVES = (SINGLE_LABEL, MULTI_LABEL)


def objective_for(labelled: Labelled) -> ClassifierObjective:
    """Returns the objective of a classifier's data, records, features, model or scores."""
    return MULTI_LABEL if labelled.multi_label else SINGLE_LABEL

"""Where an example may have any number of labels, finds the one that each most probably lacks."""

import numpy as np
from scipy import special

from regraft.classification.audit.wrong_labels import chunks_of, leave_one_out
from regraft.classification.heads.vector_file import UnitVectors
from regraft.evaluation.measures import MICRO_F1
from regraft.objectives import MULTI_LABEL, label_thresholds
from regraft.objectives.calibration import validation_limit


def likeliest_missing(vectors: UnitVectors, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each example the likeliest label that it lacks, and that label's probability.

    That is how often examples like it have the label, judged by all the others. It is 0 if none is lacking.
    """
    count, classes = labels.shape
    scores = leave_one_out(vectors, MULTI_LABEL.memberships(labels, classes))
    sample = np.linspace(0, count - 1, min(count, validation_limit(classes))).astype(int)
    calibration = label_thresholds.calibrate(scores(sample), labels[sample], MICRO_F1)
    found = []
    for part in chunks_of(count):
        lacking = np.where(labels[part], 0, special.expit(calibration.apply(scores(part))))
        found.append((lacking.argmax(axis=1), lacking.max(axis=1)))
    suggested, probabilities = map(np.concatenate, zip(*found, strict=True))
    return suggested, probabilities

"""The measures, against scikit-learn's, and as heads and epochs are chosen by them."""

import functools

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from regraft import RegraftError
from regraft.classification.objectives import SingleLabel
from regraft.evaluation import measures, paired
from regraft.evaluation.calibration import calibrate
from regraft.evaluation.metrics import PerExampleScores
from regraft.tasks import task_named
from regraft.tasks.qa.metrics import best_constant
from regraft.tasks.qa.squad import parse_question

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

REFERENCES = {
    "accuracy": metrics.accuracy_score,
    "balanced accuracy": metrics.balanced_accuracy_score,
    "macro F1": functools.partial(metrics.f1_score, average="macro"),
}
each_measure = pytest.mark.parametrize("measure", measures.CLASSIFICATION, ids=lambda measure: measure.flag)
RNG = np.random.default_rng(0)
TRUTH = RNG.choice(4, 300, p=[0.6, 0.2, 0.1, 0.1])
NEW, OLD = (np.where(RNG.random(300) < right, TRUTH, RNG.choice(4, 300)) for right in (0.8, 0.7))


def scored(predicted):
    return PerExampleScores.of_classifier("", list(map(str, TRUTH)), list(map(str, predicted)), [])


@each_measure
def test_weights_count_as_repeated_examples(measure):
    predicted = np.where(np.arange(300) < 3, 4, NEW)  # with a class that has no examples
    weights = np.vstack([np.ones(300, int), np.random.default_rng(1).poisson(1, (2, 300))])
    expected = [100 * REFERENCES[measure.name](TRUTH.repeat(row), predicted.repeat(row)) for row in weights]
    assert measure.compute(measure.encode(scored(predicted)), weights) == pytest.approx(expected)


def test_the_paired_interval_of_a_measure_that_is_no_mean_agrees_with_scipy():
    def gain(truth, new, old):
        recalls = [np.bincount(truth, truth == guess) / np.bincount(truth) for guess in (new, old)]
        return 100 * np.mean(recalls[0] - recalls[1])

    expected = stats.bootstrap([TRUTH, NEW, OLD], gain, paired=True, method="percentile", rng=0)
    new, old = (paired.Candidate(1, list("0123"), (), scored(guesses)) for guesses in (NEW, OLD))
    found = paired.compare(new.per_example.labels, np.ones(300), new, old, measures.BALANCED_ACCURACY)
    assert found.difference.value == pytest.approx(gain(TRUTH, NEW, OLD))
    assert (found.difference.low, found.difference.high) == pytest.approx(
        expected.confidence_interval, abs=0.5
    )


def test_five_right_answers_in_a_rare_class_prove_little_however_large_the_other():
    labels = ["rare"] * 5 + ["common"] * 995
    perfect = PerExampleScores.of_classifier("", labels, labels, [])
    effective = 4 / (1 / 5 + 1 / 995)
    expected = 100 * effective / (effective + 1.96**2)  # Wilson's lower bound with no mistake
    assert paired.estimate(measures.BALANCED_ACCURACY, perfect).low == pytest.approx(expected, abs=0.01)


@each_measure
def test_validation_is_scored_by_the_measure(measure):
    value = calibrate(np.eye(4)[NEW], TRUTH, measure=measure).score.value
    assert value == pytest.approx(REFERENCES[measure.name](TRUTH, NEW))


@each_measure
def test_no_constant_answer_beats_the_baseline(measure):
    best = max(REFERENCES[measure.name](TRUTH, np.full(300, answer)) for answer in range(4))
    assert measure(scored(NEW).of_baseline()) == pytest.approx(100 * best)


@pytest.mark.parametrize(
    ("answers", "best", "f1"), [(["yes"] * 3 + ["no"], "yes", 75), (["yes", "", "", ""], "", 75)]
)
def test_the_baseline_for_questions_is_the_best_constant_answer_too(answers, best, f1):
    rows = [{"question": "?", "answers": [{"text": text}] if text else []} for text in answers]
    answer, scores = best_constant([parse_question(row, "yes or no", "1") for row in rows])
    assert (answer, np.mean(scores)) == (best, f1)


def test_class_weights_choose_balanced_accuracy_unless_another_is_named():
    chosen = [
        SingleLabel().measure(*given).name for given in ((None, False), (None, True), ("Macro_F1", True))
    ]
    assert chosen == ["accuracy", "balanced accuracy", "macro F1"]


def test_a_measure_of_another_task_is_refused_with_the_choices():
    with pytest.raises(RegraftError, match=r'no measure "accuracy"\. Give --measure f1\.'):
        task_named("qa").measure("accuracy")

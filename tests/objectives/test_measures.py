"""The measures, against scikit-learn's, and as heads and epochs are chosen by them."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from regraft import RegraftError
from regraft.evaluation import measures, paired
from regraft.evaluation.metrics import Marks
from regraft.evaluation.rows import CountRows, MeanRows
from regraft.objectives import MULTI_LABEL, SINGLE_LABEL
from regraft.objectives.calibration import calibrate
from regraft.objectives.class_scores import ACCURACY, BALANCED_ACCURACY, ClassRows
from regraft.objectives.counted import CountObjective
from regraft.objectives.label_scores import LabelRows
from regraft.objectives.single_label import SingleLabel
from regraft.tasks import task_named
from regraft.tasks.qa.data.squad import parse_question
from regraft.tasks.qa.evaluate import best_constant

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

REFERENCES = {
    "accuracy": metrics.accuracy_score,
    "balanced accuracy": metrics.balanced_accuracy_score,
    "macro F1": functools.partial(metrics.f1_score, average="macro"),
}
each_measure = pytest.mark.parametrize("measure", SINGLE_LABEL.measures, ids=lambda measure: measure.flag)
RNG = np.random.default_rng(0)
TRUTH = RNG.choice(4, 300, p=[0.6, 0.2, 0.1, 0.1])
NEW, OLD = (np.where(RNG.random(300) < right, TRUTH, RNG.choice(4, 300)) for right in (0.8, 0.7))


def scored(predicted):
    return ClassRows.of(list(map(str, TRUTH)), list(map(str, predicted)))


@each_measure
def test_weights_count_as_repeated_examples(measure):
    predicted = np.where(np.arange(300) < 3, 4, NEW)  # with a class that has no examples
    weights = np.vstack([np.ones(300, int), np.random.default_rng(1).poisson(1, (2, 300))])
    expected = [REFERENCES[measure.name](TRUTH.repeat(row), predicted.repeat(row)) for row in weights]
    assert measure.compute(measure.encode(scored(predicted)), weights) == pytest.approx(expected)


def test_the_paired_interval_of_a_measure_that_is_no_mean_agrees_with_scipy():
    def gain(truth, new, old):
        recalls = [np.bincount(truth, truth == guess) / np.bincount(truth) for guess in (new, old)]
        return 100 * np.mean(recalls[0] - recalls[1])

    expected = stats.bootstrap([TRUTH, NEW, OLD], gain, paired=True, method="percentile", rng=0)
    new, old = (paired.Candidate(1, list("0123"), (), scored(guesses)) for guesses in (NEW, OLD))
    found = paired.compare(new.rows.truth, np.ones(300), new, old, BALANCED_ACCURACY)
    assert found.difference.value == pytest.approx(gain(TRUTH, NEW, OLD))
    assert (found.difference.low, found.difference.high) == pytest.approx(
        expected.confidence_interval, abs=0.5
    )


def compared(measure, new, old, *more):
    labels = list(new.truth) if isinstance(new, ClassRows) else ["answerable"] * len(new)
    names = [] if isinstance(new, MeanRows) else ["0", "1"]
    pair = (paired.Candidate(1, names, (), scores) for scores in (new, old))
    return paired.compare(labels, np.ones(len(labels)), *pair, measure, *more)


def wrong_on(rows, measure, count=20):
    """Scores a model of two classes, or of two labels, that is wrong on some rows."""
    truth = np.arange(count) % 2
    answers = np.where(np.isin(np.arange(count), rows), 1 - truth, truth)
    if measure in SINGLE_LABEL.measures:
        return ClassRows.of(list(map(str, truth)), list(map(str, answers)))
    truth, answers = np.eye(2, dtype=bool)[[truth, answers]]
    return LabelRows.of(["0", "1"], truth, answers, answers * 1.0)


@pytest.mark.parametrize("measure", [*SINGLE_LABEL.measures, *MULTI_LABEL.measures], ids=lambda m: m.flag)
def test_14_right_of_20_against_18_is_no_clear_difference_and_8_is(measure):
    old = wrong_on(range(2), measure)
    assert compared(measure, wrong_on(range(6), measure), old).finding() == "no clear difference"
    assert compared(measure, wrong_on(range(12), measure), old).finding() == "significantly worse"


@pytest.mark.parametrize("measure", [ACCURACY, measures.MICRO_F1], ids=lambda m: m.flag)
def test_losses_within_one_group_count_once(measure):
    new, old = wrong_on(range(20), measure, 200), wrong_on([], measure, 200)
    for size, is_worse in ((1, True), (10, False)):
        found = compared(measure, new, old, 1, [str(n // size) for n in range(200)])
        assert (found.difference.high < 0, found.classes[0].fell) == (is_worse, is_worse)


def test_accuracy_is_significantly_worse_only_where_mcnemars_exact_test_says_so():
    for losses, gains in itertools.product(range(4, 11), range(3)):
        new, old = (wrong_on(rows, ACCURACY) for rows in (range(losses), range(20 - gains, 20)))
        is_worse = compared(ACCURACY, new, old).difference.high < 0
        assert is_worse == (stats.binom.cdf(gains, losses + gains, 0.5) <= 0.025), (losses, gains)


def test_small_losses_on_a_few_questions_do_not_rule_out_a_rare_large_gain():
    """The other may be wholly wrong one time in ten, which twenty questions often fail to show."""
    new, old = (MeanRows(np.full(20, f1), np.ones(20), "", np.zeros(20)) for f1 in (0.9, 1.0))
    found = compared(measures.mean_score("F1"), new, old)
    assert (found.finding(), found.classes[0].fell) == ("no clear difference", False)


def test_five_right_answers_in_a_rare_class_prove_little_however_large_the_other():
    labels = ["rare"] * 5 + ["common"] * 995
    perfect = ClassRows.of(labels, labels)
    effective = 4 / (1 / 5 + 1 / 995)
    expected = 100 * 0.025 ** (1 / effective)  # the exact lower bound with no mistake
    assert paired.estimate(BALANCED_ACCURACY, perfect).low == pytest.approx(expected, abs=0.01)


@each_measure
def test_validation_is_scored_by_the_measure(measure):
    value = calibrate(np.eye(4)[NEW], TRUTH, measure=measure).score.value
    assert value == pytest.approx(REFERENCES[measure.name](TRUTH, NEW))


@each_measure
def test_no_constant_answer_beats_the_baseline(measure):
    best = max(REFERENCES[measure.name](TRUTH, np.full(300, answer)) for answer in range(4))
    assert measure(scored(NEW).baseline(measure.name)[1]) == pytest.approx(best)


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


def test_counts_above_one_give_the_f1_of_all_the_things_and_a_class_can_fall():
    """As for spans: an example holds several of a class, and may miss one while it invents another."""
    truth = np.tile([3, 2], (40, 1))
    old = CountRows(np.ones(40), np.ones(40), ("person", "place"), truth, truth, truth)
    new = dataclasses.replace(old, scores=np.zeros(40), hits=np.tile([3, 1], (40, 1)))
    assert (measures.MICRO_F1(new), measures.MACRO_F1(new)) == pytest.approx((0.8, 0.75))
    pair = (paired.Candidate(1, ["person", "place"], (), rows) for rows in (new, old))
    found = paired.compare([""] * 40, np.ones(40), *pair, measures.MICRO_F1)
    assert found.difference.value == -20
    assert [(row.label, row.examples, row.fell) for row in found.classes] == [
        ("place", 80, True),
        ("person", 120, False),
    ]


def test_counts_are_stored_whole_for_the_gate(tmp_path):
    truth, predicted, hits = np.array(
        [[[2, 0], [0, 0], [1, 3]], [[1, 1], [0, 0], [0, 4]], [[1, 0], [0, 0], [0, 3]]]
    )
    rows = CountRows(np.array([0, 1, 0.5]), np.ones(3), ("person", "place"), truth, predicted, hits)
    CountObjective().to_marks(rows, "micro F1").write(str(tmp_path))
    again = CountObjective().from_marks(Marks.read(str(tmp_path)))
    np.testing.assert_array_equal(again.counts(), [truth, predicted, hits])
    assert (again.names, again.scores.tolist()) == (("person", "place"), [0, 1, 0.5])

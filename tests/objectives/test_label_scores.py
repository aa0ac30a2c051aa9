"""Scores, thresholds, heads and the gate, where an example may have any number of labels."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from regraft.classification.audit.labels import likeliest_missing
from regraft.classification.evidence import Evidence, Part
from regraft.classification.heads.head_search import choose_head, logits_of
from regraft.classification.heads.linear_probe import LOGISTIC
from regraft.classification.heads.problem import Problem
from regraft.classification.heads.vector_file import UnitVectors
from regraft.evaluation import gate, measures
from regraft.evaluation.metrics import Marks
from regraft.evaluation.paired import Candidate
from regraft.objectives import MULTI_LABEL, label_scores, label_thresholds
from regraft.objectives.label_scores import LabelRows, average_precision
from regraft.objectives.multi_label import MultiLabel
from regraft.settings import GateOptions

NAMES = ["a", "b", "c", "d"]


def drawn(count, seed=0, offsets=(0, -2, -4, -5), spread=2.5):
    """Returns logits that are calibrated by construction, and the labels that follow from them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(offsets, spread, (count, len(offsets)))
    return logits, rng.random(logits.shape) < special.expit(logits)


def scores_of(truth, probabilities, names=NAMES):
    return LabelRows.of(names, truth, probabilities >= 0.4, probabilities)


def test_the_scores_equal_scikit_learns_also_with_ties():
    logits, truth = drawn(300)
    probabilities = special.expit(logits).round(1).astype(np.float32)
    found, predicted = label_scores.score(scores_of(truth, probabilities), [0.4] * 4), probabilities >= 0.4
    assert found["mean_average_precision"] == pytest.approx(
        metrics.average_precision_score(truth, probabilities)
    )
    for kind in ("micro", "macro"):
        assert found[f"{kind}_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average=kind))
        assert found[f"{kind}_f1_low"] < found[f"{kind}_f1"] < found[f"{kind}_f1_high"]
    assert found["exact_match"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found["macro_f1_baseline"] == pytest.approx(metrics.f1_score(truth, truth | True, average="macro"))
    for row, ((_, alarms), (misses, _)) in zip(
        found["per_label"], metrics.multilabel_confusion_matrix(truth, predicted), strict=True
    ):
        assert (row["misses"], row["false_alarms"]) == (misses, alarms)
        assert row["f1_low"] < row["f1"] < row["f1_high"]


def test_a_weight_counts_as_so_many_copies():
    logits, truth = drawn(80)
    weights = np.random.default_rng(1).integers(0, 4, 80)
    found = average_precision(truth[:, :2], logits[:, :2], weights[None])
    expected = metrics.average_precision_score(
        truth[:, :2], logits[:, :2], average=None, sample_weight=weights
    )
    np.testing.assert_allclose(found[0], expected)


def test_a_label_without_examples_has_no_figures_and_is_in_no_mean():
    truth = np.array([[1, 0], [0, 0], [1, 0]], bool)
    found = label_scores.score(scores_of(truth, truth.astype(float), ["a", "b"]), [0.4, 0.4])
    assert (found["macro_f1"], found["mean_average_precision"]) == (1, 1)
    assert [found["per_label"][1][key] for key in ("f1", "recall", "average_precision")] == [None] * 3


def test_stored_scores_read_back_whole(tmp_path):
    logits, truth = drawn(20)
    MULTI_LABEL.to_marks(scores_of(truth, special.expit(logits)), "macro F1").write(str(tmp_path))
    marks = Marks.read(str(tmp_path))
    again = MULTI_LABEL.from_marks(marks)
    assert marks.format_version == 2
    np.testing.assert_array_equal(again.take([3, 1]).truth, truth[[3, 1]])
    np.testing.assert_allclose(again.probabilities, special.expit(logits), atol=1e-7)


def test_calibration_undoes_a_wrong_scale_and_offset():
    logits, truth = drawn(5000)
    skewed = logits * [0.1, 0.12, 0.08, 0.1] + [0.5, 0.4, 0.5, 0.6]
    calibrated = label_thresholds.calibrate(skewed, truth, measures.MACRO_F1).apply(skewed)
    assert abs(special.expit(calibrated) - special.expit(logits)).mean() < 0.01


def test_with_many_examples_a_threshold_is_half_the_best_f1():
    logits, truth = drawn(40_000)
    thresholds = label_thresholds.by_f1(logits, truth)
    best = metrics.f1_score(truth, special.expit(logits) >= thresholds, average=None)
    np.testing.assert_allclose(thresholds, best / 2, atol=0.05)


def test_with_few_examples_steadied_thresholds_beat_each_labels_own_best():
    offsets = np.linspace(-6, -3, 30)
    (logits, truth), (new_logits, new_truth) = drawn(150, 0, offsets), drawn(5000, 1, offsets)

    def own_best(column):
        precision, recall, cuts = metrics.precision_recall_curve(truth[:, column], logits[:, column])
        return cuts[np.argmax((precision * recall / (precision + recall + 1e-9))[:-1])]

    steadied = special.logit(label_thresholds.by_f1(logits, truth))
    ours, theirs = (
        metrics.f1_score(new_truth, new_logits >= cuts, average="macro")
        for cuts in (steadied, list(map(own_best, range(30))))
    )
    assert ours > theirs + 0.02


def test_a_target_precision_sets_each_labels_threshold():
    (logits, truth), (new_logits, new_truth) = drawn(8000, 0, (0, -1), 3), drawn(20_000, 1, (0, -1), 3)
    rules = Evidence(MultiLabel(), NAMES[:2], Part(logits, truth, np.arange(8000))).rules(0.95)
    thresholds = MultiLabel().observe((logits, logits), logits, truth, rules).thresholds
    precision = metrics.precision_score(new_truth, special.expit(new_logits) >= thresholds, average=None)
    np.testing.assert_allclose(precision, 0.965, atol=0.015)


def problem(count, seed):
    rng = np.random.default_rng(seed)
    labels = rng.random((count, 3)) < [0.5, 0.3, 0.1]
    vectors = np.c_[4 * labels, np.zeros((count, 5))] + rng.normal(0, 0.8, (count, 8))
    return Problem(vectors.astype(np.float32), labels, 3, 8, objective=MULTI_LABEL)


def test_the_logistic_head_is_one_regression_for_each_label():
    train = problem(300, 0)
    (head,), (mean, scale) = LOGISTIC.fit(train, [0.1]), train.standardisation()
    standard = (train.vectors - mean) / scale
    for column in range(3):
        expected = LogisticRegression(C=0.1).fit(standard, train.labels[:, column]).predict_proba(standard)
        np.testing.assert_allclose(
            special.expit(head.logits(train.vectors))[:, column], expected[:, 1], atol=0.02
        )


@pytest.mark.parametrize("classifier", ["auto", "svm", "logistic"])
def test_every_kind_of_head_learns_several_labels(classifier):
    groups, new = list(map(str, range(300))), problem(500, 2)
    choice = choose_head(classifier, problem(200, 0), problem(100, 1), groups, measures.MACRO_F1)
    assert metrics.f1_score(new.labels, logits_of(choice.head, new) > 0, average="macro") > 0.93


def test_labels_that_were_removed_are_the_likeliest_missing():
    data = problem(600, 0)
    labels, removed = data.labels.copy(), np.flatnonzero(data.labels[:, 1])[:10]
    labels[removed, 1] = False
    suggested, probabilities = likeliest_missing(UnitVectors([data.vectors]), labels)
    assert len(set(np.argsort(-probabilities)[:12]) & set(removed)) >= 8
    assert set(suggested[removed]) == {1}


def judged(truth, new, old, measure=measures.MACRO_F1, names=NAMES):
    scores = [scores_of(truth, p, names) for p in (new, old)]
    test = [(str(n), "", str(n)) for n in range(len(truth))]
    candidates = [Candidate(2 - n, names, (), own) for n, own in enumerate(scores)]
    return gate.decide(test, candidates[0], candidates[1:], measure, GateOptions())


@pytest.mark.slow
@pytest.mark.parametrize("measure", MULTI_LABEL.measures, ids=lambda measure: measure.flag)
def test_the_gate_promotes_a_tie_and_refuses_a_noisier_model_or_a_constant(measure):
    logits, truth = drawn(400, offsets=(0, -1, -2, -3), spread=4)
    good, noisy = (
        special.expit(logits),
        special.expit(logits + np.random.default_rng(1).normal(0, 4, (400, 4))),
    )
    assert judged(truth, good, good, measure).outcome == "promoted"
    assert "significantly worse than version 1" in judged(truth, noisy, good, measure).reasons[0]
    assert "does not beat always giving" in judged(truth, good * 0 + 1, good * 0 + 1, measure).reasons[0]


def test_the_gate_refuses_a_label_that_collapses_while_micro_f1_ties():
    truth = np.random.default_rng(0).random((1000, 4)) < [0.5, 0.5, 0.5, 0.015]
    verdict = judged(truth, truth * [1.0, 1, 1, 0], truth * 1.0, measures.MICRO_F1)
    assert verdict.comparison.difference.value > -1
    assert any("on a class: d (from 100.0 in version 1 to 0.0" in reason for reason in verdict.reasons)


def test_trading_misses_for_false_alarms_is_no_fall():
    truth = np.arange(400)[:, None].repeat(4, 1) < 200
    cautious, eager = (np.arange(400)[:, None].repeat(4, 1) < end for end in (170, 235))
    assert not any(row.fell for row in judged(truth, cautious * 1.0, eager * 1.0).comparison.classes)

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from regraft.classification.heads import head_search, ridge
from regraft.classification.heads.head_search import ENOUGH_EXAMPLES, choose_head, one_standard_error_rule
from regraft.classification.heads.linear_probe import LOGISTIC, SVM
from regraft.classification.heads.problem import Problem
from regraft.classification.heads.ridge import KERNEL, RIDGE
from regraft.model_card import Score

KINDS = pytest.mark.parametrize("kind", [SVM, LOGISTIC, RIDGE, KERNEL], ids=lambda kind: kind.name)


def blobs(seed, sizes, distance=2.0):
    """Overlapping classes, in features of very unequal scale and offset."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    vectors = rng.normal(size=(len(labels), 6)) + distance * np.eye(6)[labels]
    return Problem((vectors * [1, 2, 3, 1, 2, 0] + 50).astype(np.float32), labels, len(sizes), 6)


def quadrants(seed, count):
    """Two classes that no line divides."""
    vectors = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    return Problem(vectors, (vectors[:, 0] * vectors[:, 1] > 0).astype(int), 2, 3)


def choose(classifier, train, validation):
    names = list(map(str, range(len(train.labels) + len(validation.labels))))
    return choose_head(classifier, train, validation, names)


def accuracy(head, problem):
    return (head.logits(problem.vectors).argmax(1) == problem.labels).mean()


@pytest.mark.parametrize("classifier", ["svm", "logistic", "auto"])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_folded_head_is_accurate_and_calibrated(classifier, classes):
    train, validation, test = (blobs(seed, [size] * classes) for seed, size in enumerate((120, 200, 500)))
    head = choose(classifier, train, validation).head
    # No classifier can beat 92.1% on two such classes, or 82.3% on four.
    assert accuracy(head, test) == pytest.approx({2: 0.921, 4: 0.823}[classes], abs=0.025)
    confidence = softmax(head.logits(test.vectors), axis=1).max(1).mean()
    assert confidence == pytest.approx(accuracy(head, test), abs=0.03)


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("sizes", [[300, 60], [200, 100, 40]], ids=len)
@pytest.mark.parametrize("kind", [SVM, LOGISTIC], ids=lambda kind: kind.name)
def test_the_linear_heads_score_as_scikit_learns_do(kind, sizes, balanced):
    problem, c = replace(blobs(0, sizes), balanced=balanced), 0.03
    mean, scale = problem.standardisation()
    estimator = LinearSVC if kind is SVM else LogisticRegression
    standard = (problem.vectors - mean) / scale
    peer = estimator(C=c, class_weight="balanced" if balanced else None).fit(standard, problem.labels)
    (head,) = kind.fit(problem, [c])
    ours, theirs = head.logits(problem.vectors), peer.decision_function(standard)
    if len(sizes) == 2:
        ours = (ours[:, 1] - ours[:, 0]) / (2 if kind is SVM else 1)
    np.testing.assert_allclose(ours, theirs, atol=0.03)


@pytest.mark.parametrize(("lead", "winner"), [(0.002, "steady"), (0.004, "ahead")])
def test_a_lead_within_the_noise_gives_way_to_a_lower_loss(lead, winner):
    # The standard error is 0.0028.
    scores = [("ahead", Score(value=0.98, loss=0.08)), ("steady", Score(value=0.98 - lead, loss=0.07))]
    assert one_standard_error_rule(scores, 2500)[0] == winner


def test_the_svm_converges_on_strongly_correlated_features():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 3
    hidden = rng.normal(size=(3, 8))[labels] / 2 + rng.normal(size=(600, 8))
    vectors = hidden @ rng.normal(size=(8, 200)) + rng.normal(size=(600, 200)) / 2
    problem = Problem(vectors.astype(np.float32), labels, 3, 200)
    mean, scale = problem.standardisation()
    standard = (vectors - mean) / scale
    peer = LinearSVC(C=SVM.grid[-1], dual=False, tol=1e-8).fit(standard, labels)
    *_, head = SVM.fit(problem, SVM.grid)
    np.testing.assert_allclose(head.logits(problem.vectors), peer.decision_function(standard), atol=0.02)


def test_validation_data_chooses_the_regularisation_but_not_the_weights():
    train, validation = blobs(0, [100] * 3), blobs(1, [100] * 3)
    vectors = np.r_[validation.vectors, [[60, 50, 50, 50, 50, 1e4]]]
    outlier = replace(validation, labels=np.r_[validation.labels, 0], vectors=vectors)
    one, two = (choose("logistic", train, table) for table in (validation, outlier))
    assert one.trial == two.trial
    np.testing.assert_allclose(*(x.head.kernel / x.head.kernel.max() for x in (one, two)), atol=1e-6)


@KINDS
def test_class_weights_rescue_a_rare_class(kind):
    train, test = (blobs(seed, [950, 40], distance=1.2) for seed in range(2))

    def rare_recall(balanced):
        (head,) = kind.fit(replace(train, balanced=balanced), [0.1])
        return head.logits(test.vectors).argmax(1)[test.labels == 1].mean()

    assert rare_recall(False) < 0.4
    assert rare_recall(True) > 0.65


@KINDS
def test_a_class_missing_from_training_keeps_its_place_and_is_never_chosen(kind):
    (head,) = kind.fit(blobs(0, [50, 0, 50]), kind.grid[:1])
    assert set(head.logits(blobs(1, [20, 20, 20]).vectors).argmax(1)) == {0, 2}


@pytest.mark.parametrize("validated", [20, ENOUGH_EXAMPLES])
def test_auto_takes_a_kernel_where_no_line_divides_the_classes(validated):
    train, validation, test = quadrants(0, 300), quadrants(1, validated), quadrants(2, 500)
    choice = choose("auto", train, validation)
    assert choice.trial.kind is KERNEL
    assert (choice.cross_validated is None) == (validated == ENOUGH_EXAMPLES)
    assert accuracy(choice.head, test) > 0.9 > 0.65 > accuracy(choose("svm", train, validation).head, test)


@pytest.mark.parametrize("informative", ["lower", "last"])
def test_auto_reads_the_lower_blocks_only_if_they_help(informative):
    def problem(seed):
        signal = blobs(seed, [30] * 3, distance=3).vectors
        signal = np.pad(signal, ((0, 0), (0, 34)))
        noise = np.random.default_rng(seed + 10).normal(size=signal.shape).astype(np.float32)
        blocks = (signal, noise) if informative == "lower" else (noise, signal)
        return replace(blobs(seed, [30] * 3), vectors=np.hstack(blocks), block_width=40)

    choice = choose("auto", problem(0), problem(1))
    assert choice.trial.joined == (informative == "lower")
    assert accuracy(choice.head, problem(2)) > 0.8


def test_cross_validation_keeps_groups_together():
    """Each subject has five near copies and a random label, which only a leak could predict."""
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(60), 5)
    vectors = rng.normal(size=(60, 40))[subjects] + 0.01 * rng.normal(size=(300, 40))
    whole = Problem(vectors.astype(np.float32), rng.integers(2, size=60)[subjects], 2, 40)
    train, validation = (
        replace(whole, vectors=whole.vectors[part], labels=whole.labels[part])
        for part in (slice(250), slice(250, None))
    )
    assert choose("auto", train, validation).cross_validated.value > 0.95
    assert choose_head("auto", train, validation, list(map(str, subjects))).cross_validated.value < 0.7
    assert choose_head("auto", train, validation, groups=None).cross_validated is None


@pytest.mark.parametrize("kind", [RIDGE, KERNEL], ids=lambda kind: kind.name)
def test_cross_validation_gives_what_fitting_without_each_group_would(kind):
    problem, groups = blobs(0, [100] * 3), np.r_[np.arange(270), np.repeat(np.arange(270, 276), 5)]
    predicted = next(kind.cross_validate(problem, ridge.inner_products(problem), groups))
    for held in (groups == 3, groups == 273):
        rest = replace(problem, vectors=problem.vectors[~held], labels=problem.labels[~held])
        (head,) = kind.fit(rest, kind.grid[:1])
        # Not exactly: cross-validation standardises the features once, on all examples.
        np.testing.assert_allclose(predicted[held], head.logits(problem.vectors[held]), atol=5e-3)


@pytest.mark.slow
def test_a_kernel_has_a_bounded_number_of_centres_and_some_for_a_rare_class():
    problem = blobs(0, [ridge.MAX_CENTRES + 500, 5], distance=30)
    (head,) = KERNEL.fit(problem, [10])
    assert head.centres.directions.shape == (6, ridge.MAX_CENTRES)
    rare = head.centres.similarities(problem.vectors[problem.labels == 1])
    np.testing.assert_allclose(rare.max(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("classifier", ["svm", "logistic", "auto"])
def test_identical_features_give_a_finite_head(classifier):
    problem = Problem(np.ones((12, 4), np.float32), np.arange(12) % 2, 2, 4)
    assert np.isfinite(choose(classifier, problem, problem).head.logits(problem.vectors)).all()


@pytest.mark.parametrize(("many", "tried"), [(1000, 8), (10, 3)])
def test_with_many_examples_c_stops_rising_once_it_brings_nothing(many, tried, monkeypatch):
    fitted = []

    class Flat:
        name, grid = "flat", LOGISTIC.grid

        def fit(self, problem, grid):
            for c in grid:
                fitted.append(c)
                yield next(LOGISTIC.fit(problem, [1]))

    monkeypatch.setitem(head_search._KINDS, "logistic", [Flat()])
    monkeypatch.setattr(head_search, "_MANY_EXAMPLES", many)
    assert choose("logistic", blobs(0, [50, 50]), blobs(1, [50, 50])).trial.c == LOGISTIC.grid[0]
    assert fitted == list(LOGISTIC.grid[:tried])

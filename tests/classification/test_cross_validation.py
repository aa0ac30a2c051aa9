"""Nested cross-validation of a head, on made-up features."""

from dataclasses import replace

import numpy as np
import pytest

from regraft.classification import small_data
from regraft.classification.heads.cross_validation import assign_folds, cross_validate
from regraft.classification.heads.problem import Problem
from regraft.model_card import Epoch, Score
from regraft.objectives import MULTI_LABEL
from regraft.objectives.class_scores import ClassRows


def blobs(each, classes=20, spread=2.2, seed=0):
    centres = np.random.default_rng(0).normal(size=(classes, 32))
    labels = np.tile(np.arange(classes), each)
    noise = np.random.default_rng(seed + 1).normal(0, spread, (len(labels), 32))
    return Problem((centres[labels] + noise).astype(np.float32), labels, classes, 32)


def validated(pool, classifier="auto"):
    return cross_validate(classifier, pool, np.arange(len(pool.labels)), pool.objective.measure())


def score(result, pool):
    hits = (
        fold.held_out.argmax(1) == pool.labels[result.fold_of == n] for n, fold in enumerate(result.folds)
    )
    return np.concatenate(list(hits)).mean()


def test_folds_spread_each_class_evenly_and_keep_groups_whole():
    strata = np.repeat(np.arange(6), 10)
    groups = np.random.default_rng(0).permutation(30).repeat(2)
    folds = assign_folds(strata, groups)
    assert (folds[::2] == folds[1::2]).all()
    assert {tuple(np.bincount(folds[strata == n])) for n in range(6)} == {(2,) * 5}


@pytest.mark.parametrize("classifier", ["auto", "logistic", "svm"])
def test_a_folds_own_examples_have_no_say_in_the_choice_and_the_thresholds_that_score_it(classifier):
    pool = blobs(10, classes=3)
    first = validated(pool, classifier)
    moved = replace(pool, vectors=np.where(first.fold_of[:, None] == 0, -pool.vectors, pool.vectors))
    second = validated(moved, classifier)
    np.testing.assert_allclose(first.folds[0].others, second.folds[0].others, atol=1e-5)
    assert not np.allclose(first.folds[1].others, second.folds[1].others, atol=0.01)


def test_labels_that_the_features_say_nothing_of_score_as_chance_does():
    noise = blobs(50, classes=2, spread=1000)
    assert score(validated(noise), noise) < 0.62


def test_the_gain_makes_up_for_the_fold_that_the_scored_heads_lack():
    fresh = blobs(100, seed=99)
    gaps = []
    for seed in range(15):
        pool = blobs(5, seed=seed)
        result = validated(pool)
        truth = (result.choice.head.logits(fresh.vectors).argmax(1) == fresh.labels).mean()
        gaps.append((truth - score(result, pool), result.gain))
    gap, gain = np.mean(gaps, axis=0)
    assert gap > 0.02
    assert gain == pytest.approx(gap, abs=0.025)


def test_with_several_labels_each_fold_has_thresholds_of_its_own():
    pool = blobs(15, classes=4, spread=3)
    targets = np.eye(4, dtype=bool)[pool.labels] | (pool.vectors[:, :4] > 3)
    pool = replace(pool, labels=targets, objective=MULTI_LABEL)
    result = validated(pool)
    names = list(map(str, range(60)))
    stored = small_data.Folded(result, pool, list("abcd"), np.arange(60), None).stored(names)
    assert len({tuple(decisions.thresholds) for decisions in stored.decisions}) > 1
    assert [stored.predictions[name][0] for name in names] == result.fold_of.tolist()


@pytest.mark.parametrize(("examples", "is_kept"), [(20, False), (100, True)])
def test_a_trained_network_must_lie_above_the_heads_interval(examples, is_kept):
    history = [
        Epoch(epoch=n, steps=n, train_loss=None, validation=Score(value=value, loss=1))
        for n, value in enumerate((0.8, 0.9))
    ]
    assert small_data.beats_the_head(history, 1, examples) == is_kept


def test_examples_that_are_right_or_wrong_together_count_as_one():
    right = np.random.default_rng(0).random(400) < 0.7
    keys = [str(n // 4) for n in range(400)]

    def worth(hits, groups):
        return ClassRows.of(["a"] * 400, ["a" if hit else "b" for hit in hits]).grouped(groups).worth()

    assert worth(right[:100].repeat(4), keys) == pytest.approx(0.25)
    assert worth([True] * 400, keys) == pytest.approx(0.25)
    assert worth(right, keys) > 0.75
    assert worth(right, list(map(str, range(400)))) == 1

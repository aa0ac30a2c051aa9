"""Inputs of no class: the chance that one is in scope, and the thresholds that keep them out."""

import numpy as np
import pytest
import tensorflow as tf

from regraft import RegraftError, Settings
from regraft.classification.evidence import Evidence, Part, Strangers
from regraft.classification.heads.head import sketch_of
from regraft.evaluation.scope import Scope, Subspaces
from regraft.objectives import MULTI_LABEL, SINGLE_LABEL
from regraft.tasks.text import ngrams

CENTRES = 2 * np.eye(40)
NAMES = ["a", "b", "c"]


def drawn(clusters, count, seed):
    labels = np.resize(clusters, count)
    return (CENTRES[labels] + np.random.default_rng(seed).normal(0, 0.1, (count, 40))).astype(
        "float32"
    ), labels


def sure_of_anything(features, classes=3):
    """Returns the logits of a head that is as sure of a stranger as of what it knows."""
    return 8.0 * np.eye(classes)[features[:, :classes].argmax(axis=1)] + features[:, -classes:]


def evidence(classes=3, **given):
    subspaces = Subspaces.of(*drawn(range(classes), 90, 0), classes)
    features, labels = drawn(range(classes), 300, 1)
    part = Part(
        sure_of_anything(features, classes), labels, np.arange(300), subspaces.distances(features, labels)
    )
    return Evidence(SINGLE_LABEL, NAMES[:classes], part, subspaces=subspaces, **given)


def answered(found, features, classes=3):
    (rule,) = found.rules(0.95)
    logits = sure_of_anything(features, classes)
    return (
        SINGLE_LABEL.probabilities(logits).max(axis=1) * found.scope.chance_of(logits, features)
        >= rule.threshold
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_model_that_was_shown_no_stranger_abstains_on_them_however_sure_it_is(classes):
    found = evidence(classes)
    assert answered(found, drawn(range(classes), 500, 2)[0], classes).mean() > 0.95
    assert not answered(found, drawn(range(10, 20), 500, 3)[0], classes).any()


def test_strangers_that_cannot_be_told_apart_count_against_the_target():
    features, _ = drawn(range(3), 100, 4)
    found = evidence(strangers=Strangers(sure_of_anything(features), features, share=0.25))
    assert not found.rules(0.95)
    assert 0.6 <= found.highest(0.95) < 0.76


def test_a_class_is_summed_up_by_a_quarter_as_many_directions_as_it_has_examples():
    features, _ = drawn([0], 35, 0)
    directions = Subspaces.of(features, np.repeat([0, 1, 2], [24, 8, 3]), 3).directions
    assert directions.any(axis=2).sum(axis=1).tolist() == [6, 2, 0]


def test_the_graph_gives_the_chance_that_numpy_does():
    features, _ = drawn(range(6), 60, 5)
    logits = np.random.default_rng(0).normal(0, 9, (60, 3)).astype("float32")
    scope = Scope(
        evidence().scope.subspaces, odds_weight=0.5, distance_weight=10, bias=2, edge=0.9, steepness=10
    )
    expected = scope.chance_of(logits, features)
    assert expected.min() < 0.1 < 0.9 < expected.max()
    np.testing.assert_allclose(
        scope.chance_in_graph(tf.constant(logits), tf.constant(features))[:, 0], expected, atol=1e-4
    )


def test_the_graph_gives_the_sketch_of_a_texts_n_grams():
    ids = np.random.default_rng(0).integers(1, 300, (3, 200), np.int32)
    lengths = [200, 31, 2]
    mask = (np.arange(200) < np.c_[lengths]).astype(np.int32)
    expected = [sketch_of(ngrams.buckets_in(row[:n])) for row, n in zip(ids, lengths, strict=True)]
    np.testing.assert_allclose(
        ngrams.sketch_in_graph(tf.constant(ids * mask), tf.constant(mask)), expected, atol=1e-6
    )


def two_kinds_of_answer():
    """For each class, 300 sure answers that are right, and 100 doubtful ones of which 10 are wrong."""
    confidence = np.tile(np.repeat([0.99, 0.7], [300, 100]), 2)
    given = np.repeat([0, 1], 400)
    truth = np.where(np.tile(np.arange(400) >= 390, 2), 1 - given, given)
    return Part(
        np.log(np.where(given[:, None] == [0, 1], confidence[:, None], 1 - confidence[:, None])),
        truth,
        np.arange(800),
    )


def test_a_class_with_a_stricter_target_gets_a_higher_threshold():
    found = Evidence(SINGLE_LABEL, ["routing", "fraud"], two_kinds_of_answer(), by_class={"fraud": 0.98})
    rest, fraud = found.rules(0.9)
    assert (rest.label, rest.answered, rest.mistakes) == ("", 400, 10)
    assert (fraud.label, fraud.target_precision, fraud.answered, fraud.mistakes) == ("fraud", 0.98, 300, 0)
    assert rest.threshold < 0.7 < fraud.threshold


def test_a_class_target_that_is_not_shown_is_named_with_one_that_is():
    found = Evidence(SINGLE_LABEL, ["routing", "fraud"], two_kinds_of_answer(), by_class={"fraud": 0.99})
    assert 0.982**300 < 0.01 / 2 < 0.983**300
    assert not found.rules(None)
    assert "cannot show --class-precision fraud=0.99 " in str(found.refusal(None))
    assert "give --class-precision fraud=0.982," in str(found.refusal(None))


def test_with_several_labels_only_the_named_one_has_a_target():
    truth = np.c_[np.arange(400) < 200, np.arange(400) < 5]
    found = Evidence(
        MULTI_LABEL,
        ["common", "rare"],
        Part(8.0 * truth - 4, truth, np.arange(400)),
        by_class={"common": 0.95},
    )
    assert [(rule.target_precision, rule.answered) for rule in found.rules(None)] == [(0.95, 200), (None, 5)]


@pytest.mark.parametrize("given", [["a, b=0.9", "x=y=.99"], "a, b=0.9,x=y=0.99", {"a, b": 0.9, "x=y": 0.99}])
def test_a_class_may_have_any_name_in_its_target(given):
    assert Settings(class_precision=given).class_targets() == {"a, b": 0.9, "x=y": 0.99}


@pytest.mark.parametrize("given", ["fraud", "fraud=99", "fraud=1.0", "fraud=0.0", "=0.9"])
def test_a_class_target_that_is_no_precision_is_refused(given):
    with pytest.raises(RegraftError, match=r"like fraud=0\.99"):
        Settings(class_precision=given)

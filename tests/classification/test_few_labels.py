"""Heads from class names and unlabelled examples, and the choice of what to label."""

import numpy as np
import pytest
from support.tiny_models import write_siglip

from regraft.backbones.vision import siglip_text
from regraft.classification.heads.guided import Guided
from regraft.classification.heads.problem import Problem
from regraft.data import class_list
from regraft.errors import RegraftError
from regraft.evaluation import worth_labelling
from regraft.inference.batch import selection
from regraft.inference.batch.parts import Outcome

WIDTH = 32


def clusters(sizes, seed=0):
    """Returns shuffled vectors, their classes, and for each class a name that lies well off its centre."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(len(sizes), WIDTH)) + rng.normal(size=WIDTH)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    vectors = centres[labels] + 1.2 * rng.normal(size=(len(labels), WIDTH))
    return (
        vectors.astype("float32"),
        labels,
        (centres + 1.2 * rng.normal(size=centres.shape)).astype("float32"),
    )


def accuracy(kind, vectors, labels, labelled=0):
    problem = Problem(vectors[:labelled], labels[:labelled], len(kind.names), WIDTH)
    (head,) = kind.fit(problem, kind.grid)
    return (head.logits(vectors[-300:]).argmax(axis=1) == labels[-300:]).mean()


@pytest.mark.parametrize("sizes", [[150] * 8, [900, 150, 100, 50]], ids=["even", "uneven"])
def test_unlabelled_examples_mend_most_of_the_mistakes_of_the_names_alone(sizes):
    vectors, labels, names = clusters(sizes)
    kind = Guided(names, vectors[:-300])
    by_names = (kind.likeness(vectors[-300:]).argmax(axis=1) == labels[-300:]).mean()
    assert 1 - accuracy(kind, vectors, labels) < (1 - by_names) / 2


def test_a_class_without_examples_is_still_given_by_its_name():
    vectors, labels, names = clusters([200] * 3)
    known = np.flatnonzero(labels[:6] < 2)
    kind = Guided(names, names[:0])
    (head,) = kind.fit(Problem(vectors[known], labels[known], 3, WIDTH), kind.grid)
    assert (head.logits(vectors[labels == 2]).argmax(axis=1) == 2).mean() > 0.5


def test_the_picks_cover_every_cluster_that_has_no_label_yet():
    vectors, labels, _ = clusters([60] * 8)
    picks = worth_labelling.choose(vectors, np.ones(len(labels)), 6, labelled=vectors[labels < 2][:20])
    assert sorted(labels[picks]) == [2, 3, 4, 5, 6, 7]


def test_inputs_out_of_scope_get_few_places_however_doubtful_they_are():
    vectors, labels, _ = clusters([50] * 12)
    is_odd = labels >= 6
    outcomes = [
        Outcome(str(n), "", digest=str(n), confidence=0.1 if odd else 0.9, unfamiliarity=2 if odd else 0.5)
        for n, odd in enumerate(is_odd)
    ]
    sketched = [
        one._replace(sketch=row.astype("<f2").tobytes().hex())
        for one, row in zip(outcomes, vectors, strict=True)
    ]
    sample = [selection.Picked("", n, one) for n, one in enumerate(sketched)]
    picks = [picked.position for picked in selection.to_label(sample, 100, every_class=False)]
    assert (len(set(picks)), is_odd[picks].sum()) == (100, 15)


def test_siglips_text_tower_gives_what_transformers_does(tmp_path):
    # The first values of SiglipModel.get_text_features, for the same folder.
    expected = [
        [-0.21269, 1.05324, -0.65169, -0.91306],
        [-0.18918, 1.0842, -0.68959, -0.9019],
    ]
    found = siglip_text.features(str(write_siglip(tmp_path)), ["Red", "green blue"])
    np.testing.assert_allclose(found[:, :4], expected, atol=1e-4)


def test_a_list_of_classes_is_read_however_it_was_saved(tmp_path):
    (path := tmp_path / "classes.txt").write_text(
        "cafe\u0301: a drink: hot\r\n\r\n app:CardLost \r\n7: seven\r\n", "utf-16"
    )
    classes = class_list.read(str(path))
    assert classes == {"7": "seven", "app:CardLost": "", "café": "a drink: hot"}
    assert [class_list.in_words(*pair) for pair in classes.items()] == [
        "seven",
        "app:Card Lost",
        "café: a drink: hot",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat\n", "has 1 line, and needs from 2"),
        ("cat\ndog\ncat: again\n", 'line 3 names "cat" a second time'),
        ("cat\n7\n", 'line 2: "7" does not say what the class is'),
        ("cat\n: a dog\n", "line 2 names no class"),
    ],
)
def test_a_faulty_list_is_refused_with_its_line(text, message, tmp_path):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(RegraftError, match=message):
        class_list.read(str(tmp_path / "classes.txt"))

"""Unfamiliarity, the tests for drift, and the choice of inputs to label."""

import shutil

import numpy as np
import pytest
from support.pictures import COLOURS, speckled

import regraft
from regraft.evaluation import drift
from regraft.evaluation.reference import DriftReference, Observations, Reference
from regraft.inference.batch import selection
from regraft.inference.batch.parts import Outcome
from regraft.inference.batch.selection import Highest, Picked

LABELS = ["a", "b", "c"]


def draw(rng, count, mix=(1 / 3,) * 3, spread=1, doubt=0.3):
    """Features around one centre for each class, their confidences, and their classes."""
    classes = rng.choice(3, count, p=mix)
    vectors = 5 * np.eye(16)[classes] + spread * rng.standard_normal((count, 16))
    return vectors, 1 - doubt * rng.random(count), classes


def reference_in(folder, rng, validation=250):
    vectors, confidence, classes = draw(rng, validation)
    Reference.write(
        Observations(draw(rng, 300)[0], vectors, confidence, np.bincount(classes).tolist()), str(folder)
    )
    return Reference.read(str(folder))


def detect(reference, vectors, confidence, classes):
    counts = np.bincount(classes, minlength=3)
    return drift.detect(reference.baseline, reference.unfamiliarity(vectors), confidence, counts, LABELS)


def test_unfamiliarity_is_the_mean_cosine_distance_to_three_neighbours_over_validations_largest(tmp_path):
    train = np.array([[1, 0], [0, 1], [-1, 0], [0, -1.0]])
    Reference.write(Observations(train, np.array([[2, 0.0]]), np.ones(1)), str(tmp_path))
    # Along an axis the distances are 0, 1 and 1. On a diagonal: 1 - √½ twice, and 1 + √½.
    scores = Reference.read(str(tmp_path)).unfamiliarity(np.array([[0, 3], [1, 1.0]]))
    assert scores == pytest.approx([1, (3 - 0.5**0.5) / 2])


@pytest.mark.parametrize(("validation", "batch"), [(20, 200), (250, 5), (250, 200), (100, 5000)])
def test_unchanged_inputs_are_rarely_called_drifted_whatever_the_sizes(validation, batch, tmp_path):
    rng = np.random.default_rng(0)
    verdicts = [detect(reference_in(tmp_path, rng, validation), *draw(rng, batch)).drifted for _ in range(60)]
    assert verdicts.count(True) <= 2


@pytest.mark.parametrize(("validation", "batch"), [(250, 200), (120, 100)])
def test_unchanged_batches_of_an_ordinary_size_are_cleared(validation, batch, tmp_path):
    rng = np.random.default_rng(0)
    verdicts = [detect(reference_in(tmp_path, rng, validation), *draw(rng, batch)).drifted for _ in range(60)]
    assert verdicts.count(False) >= 54


@pytest.mark.parametrize(
    ("validation", "batch", "remedy"), [(20, 500, "more validation data"), (250, 5, "a larger batch")]
)
def test_too_few_examples_clear_no_batch(validation, batch, remedy, tmp_path):
    rng = np.random.default_rng(0)
    found = detect(reference_in(tmp_path, rng, validation), *draw(rng, batch))
    assert found.drifted is None
    assert f"With {batch} inputs and {validation} validation examples" in found.reasons[0]
    assert remedy in found.reasons[-1]


@pytest.mark.parametrize(
    ("validation", "unsure", "far", "drifted"),
    [(60, 22, 0, None), (150, 21, 0, False), (150, 0, 4, False), (150, 21, 4, None)],
)
def test_only_a_lone_margin_on_ordinary_validation_data_is_put_down_to_luck(validation, unsure, far, drifted):
    """The batch is spread as the validation data is, but for so many unsure and unfamiliar inputs in 100."""
    usual = np.linspace(0.1, 1, validation).tolist()
    baseline = DriftReference(unit=1, unfamiliarity=usual, confidence=usual, predicted=[])
    unfamiliarity = np.r_[np.full(far, 2), np.linspace(0.1, 1, 100 - far)]
    confidence = np.r_[np.full(unsure, 0.1), np.linspace(0.3, 1, 100 - unsure)]
    found = drift.detect(baseline, unfamiliarity, confidence)
    assert any(check.observed >= check.expected + check.margin for check in found.checks)
    assert found.drifted is drifted
    assert ("Past the margin" in "".join(found.reasons)) == (drifted is None)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"mix": (0.7, 0.2, 0.1)}, 'The mix of predicted classes has changed: "a" from '),
        ({"spread": 1.5}, "The inputs lie further from the training data"),
        ({"doubt": 0.5}, "The model is less sure"),
    ],
)
def test_each_kind_of_change_is_named(change, reason, tmp_path):
    rng = np.random.default_rng(0)
    found = detect(reference_in(tmp_path, rng), *draw(rng, 200, **change))
    assert found.drifted
    assert any(text.startswith(reason) for text in found.reasons), found.reasons
    assert "spread" in change or len(found.reasons) == 1


def test_a_tenth_of_strangers_is_drift(tmp_path):
    rng = np.random.default_rng(0)
    reference, (vectors, confidence, classes) = reference_in(tmp_path, rng), draw(rng, 200)
    vectors[:20] = 10 * np.eye(16)[9] + 2 * rng.standard_normal((20, 16))
    (reason,) = detect(reference, vectors, confidence, classes).reasons
    assert "of the inputs are unlike the training data" in reason


def test_a_slight_change_is_no_drift_however_significant(tmp_path):
    rng = np.random.default_rng(0)
    found = detect(reference_in(tmp_path, rng, 2000), *draw(rng, 20_000, mix=(0.42, 0.29, 0.29)))
    assert found.checks[-1].p_value < 1e-6
    assert found.drifted is False


def test_a_model_scores_a_new_colour_as_unfamiliar(colour_model):
    known, new = regraft.load(colour_model).predict(
        [speckled(7, COLOURS["red"]), speckled(7, (230, 230, 20))]
    )
    assert known.unfamiliarity < 1.5 < 10 < new.unfamiliarity


@pytest.mark.parametrize("name", ["reference.npy", "reference.json"])
@pytest.mark.parametrize("content", [None, b"", b"\x93NUMPY"])
def test_a_damaged_reference_costs_only_the_score(colour_model, name, content, tmp_path, capsys):
    folder = shutil.copytree(colour_model, tmp_path / "model")
    (folder / name).unlink() if content is None else (folder / name).write_bytes(content)
    (prediction,) = regraft.load(folder).predict(speckled(7, COLOURS["red"]))
    assert (prediction.label, prediction.unfamiliarity) == ("red", None)
    assert "is missing or damaged, so no input is scored" in capsys.readouterr().err


def picked(name, confidence, vector=(0,), digest=""):
    sketch = np.array(vector, "<f2").tobytes().hex()
    return Picked("", 0, Outcome(name, "", "", False, digest or name, "a", confidence, (), 0.5, sketch))


def test_the_least_sure_are_kept_and_a_copy_only_once():
    highest = Highest(2, selection.worth)
    for item in (picked("a", 0.9), picked("b", 0.5), picked("copy", 0.5, digest="b"), picked("c", 0.7)):
        highest.offer(item)
    assert [item.outcome.name for item in highest.best_first()] == ["b", "c"]


def test_look_alikes_give_way_to_surer_inputs_of_other_kinds():
    burst = [picked(f"burst {n}", 0.4 + n / 100, (1, n / 100, 0)) for n in range(10)]
    others = [picked("left", 0.7, (0, 1, 0)), picked("right", 0.8, (0, -1, 1))]
    picks = selection.to_label(burst + others, 3, every_class=False)
    assert [item.outcome.name.split()[0] for item in picks] == ["burst", "left", "right"]

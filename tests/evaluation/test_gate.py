"""The gate's rules, on made-up scores."""

import numpy as np
import pytest
from scipy import stats

from regraft import RegraftError, Settings
from regraft.data import label_sets
from regraft.data.corrections import Corrections
from regraft.data.example_index import ExampleIndex
from regraft.evaluation import data_changes, intervals
from regraft.evaluation.data_changes import changes
from regraft.evaluation.gate import decide
from regraft.evaluation.paired import Candidate
from regraft.evaluation.rows import MeanRows
from regraft.objectives.class_scores import ACCURACY, BALANCED_ACCURACY, CLASS_MACRO_F1, ClassRows
from regraft.settings import GateOptions

COUNT = 1000
TEST = [(f"{n}.jpg", "abcd"[n % 4], f"hash{n}") for n in range(COUNT)]


def model(number, wrong=(), labels="abcd", seen=(), scores=None):
    points = np.array(scores or [0 if n in wrong else 100 for n in range(COUNT)])
    trivial = np.array([1.0 if label == "a" else 0.0 for _, label, _ in TEST])
    rows = MeanRows(points / 100, np.ones(COUNT), 'always answering "a"', trivial)
    return Candidate(number, list(labels), {f"hash{n}" for n in seen}, rows)


def run_gate(new, current=None, **options):
    return decide(TEST, new, [current] if current else [], ACCURACY, GateOptions(**options))


def reasons(verdict):
    return " ".join(verdict.reasons)


@pytest.mark.parametrize(
    ("new", "current", "options", "outcome", "message"),
    [
        (model(1, range(100)), None, {}, "promoted", "no current model"),
        (model(1, range(740)), None, {}, "refused", 'does not beat always answering "a" (25.0)'),
        # 90.0% of 1,000 has a lower bound of 88.0%.
        (model(1, range(100)), None, {"min_score": 89}, "refused", "does not beat the floor of 89"),
        (model(1, range(100)), None, {"min_score": 87}, "promoted", "and the floor of 87"),
        (model(2, range(50)), model(1, range(50)), {}, "promoted", "It ties with version 1"),
        (model(2, range(20)), model(1, range(50)), {}, "promoted", "significantly better"),
        # Eight losses and no gain: under a point, but significant.
        (model(2, range(58)), model(1, range(50)), {}, "refused", "significantly worse"),
        # 111 losses and 100 gains: not significant, but over a point.
        (
            model(2, range(111)),
            model(1, range(500, 600)),
            {"max_drop": 1},
            "refused",
            "more than the 1 point that --max-drop allows",
        ),
        (model(2, range(110)), model(1, range(500, 600)), {}, "promoted", "-1.0 points"),
        (model(2, range(111)), model(1, range(500, 600)), {"max_drop": 2}, "promoted", "ties"),
        # Their difference has a standard error of 1.48 points, and one in ten lies 1.28 of those below 0.
        (model(2, range(117)), model(1, range(500, 600)), {}, "promoted", "-1.7 points"),
        (model(2, range(122)), model(1, range(500, 600)), {}, "refused", "allowed on this test data"),
        (model(2), model(1, range(50), "abcde"), {}, "refused", "gone from the labels: e"),
        (model(2), Candidate(1, "abcd", set(), None), {}, "refused", "No earlier version could be scored"),
        (model(2), Candidate(1, "abcde", set(), None), {}, "refused", "gone"),
        (model(2), model(1, seen=range(COUNT)), {}, "refused", "cannot be compared"),
        (model(2), model(1, seen=range(COUNT - 29)), {}, "refused", "cannot be compared"),
        (model(2, seen=range(COUNT)), None, {}, "refused", "trained on every test example"),
        (Candidate(1, [], set(), None), None, {}, "refused", "no answers"),
    ],
)
def test_every_case_ends_in_a_verdict_with_reasons(new, current, options, outcome, message):
    verdict = run_gate(new, current, **options)
    assert verdict.outcome == outcome
    assert message in reasons(verdict)


def test_versions_are_compared_on_the_classes_that_both_know_by_name():
    class_d = range(3, COUNT, 4)
    verdict = run_gate(model(2, [0, 1], "dcba"), model(1, [0, 1, *class_d], "abc"))
    assert verdict.outcome == "promoted"
    assert verdict.comparison.examples == 750
    assert verdict.comparison.difference.value == 0
    assert "New classes: d" in reasons(verdict)
    per_class = {row.label: row.current and row.current.value for row in verdict.comparison.classes}
    assert per_class == pytest.approx({"a": 99.6, "b": 99.6, "c": 100, "d": None})


@pytest.mark.parametrize(
    ("wrong_in_new_class", "options", "outcome"),
    [(0, {}, "promoted"), (0, {"max_drop": 1}, "refused"), (240, {}, "refused")],
)
def test_a_new_class_outweighs_a_loss_on_the_others_unless_the_user_set_a_limit(
    wrong_in_new_class, options, outcome
):
    class_d = range(3, COUNT, 4)
    lost = [n for n in range(40) if n not in class_d]
    verdict = run_gate(model(2, [*lost, *class_d[:wrong_in_new_class]]), model(1, class_d, "abc"), **options)
    assert verdict.comparison.difference.value == pytest.approx(-4)
    assert verdict.in_full.difference.value == pytest.approx((250 - wrong_in_new_class - 30) / 10)
    assert verdict.outcome == outcome


def test_a_slice_that_collapses_in_a_tie_refuses_the_model():
    models = model(2, range(24)), [model(1, range(100, 124))]
    assert decide(TEST, *models, ACCURACY, GateOptions()).outcome == "promoted"
    verdict = decide(TEST, *models, ACCURACY, GateOptions(), slices={"camera": "B" * 30 + "A" * 970})
    assert verdict.outcome == "refused"
    assert "a slice: camera = B (from 100.0 in version 1 to 20.0, on 30 examples)" in verdict.reasons[0]


def test_examples_that_the_current_model_was_trained_on_are_left_out_and_counted():
    new, current = model(2, range(0, COUNT, 10)), model(1, range(500, COUNT, 10), seen=range(500))
    verdict = run_gate(new, current)
    assert verdict.outcome == "promoted"
    assert verdict.left_out == 500
    assert verdict.comparison.current.value == 90
    assert "500 of 1,000 test examples were left out" in reasons(verdict)


def test_fractional_scores_are_compared_too():
    f1 = np.random.default_rng(0).uniform(40, 100, COUNT)
    new, current = (model(n, labels="", scores=points.tolist()) for n, points in ((2, f1 - 0.5), (1, f1)))
    verdict = run_gate(new, current)
    assert verdict.outcome == "refused"
    assert verdict.comparison.examples == COUNT
    assert "-0.5 points" in reasons(verdict)


def classify(sizes, *mistakes, measure=ACCURACY, **options):
    """Judges classifiers, the new one first. Each one's mistakes say which rows of a class it gets wrong."""
    test = [(f"{label}{n}", label, n) for label, size in sizes.items() for n in range(size)]
    labels, names = [label for _, label, _ in test], list(sizes)
    other = {name: names[index - 1] for index, name in enumerate(names)}
    models = []
    for number, wrong in zip(range(len(mistakes), 0, -1), mistakes, strict=True):
        predicted = [other[label] if n in wrong.get(label, ()) else label for _, label, n in test]
        models.append(Candidate(number, names, (), ClassRows.of(labels, predicted)))
    return decide(test, models[0], models[1:], measure, GateOptions(**options))


def test_a_class_that_collapses_in_a_tie_refuses_the_model():
    verdict = classify({"big": 2975, "rare": 25}, {"rare": range(25)}, {"big": range(25)})
    assert verdict.comparison.difference.value == 0
    assert verdict.outcome == "refused"
    assert "a class: rare (from 100.0 in version 1 to 0.0, on 25 examples)" in verdict.reasons[0]


@pytest.mark.parametrize(("classes", "outcome"), [(5, "refused"), (50, "promoted")])
def test_a_classs_fall_is_judged_against_the_number_of_classes(classes, outcome):
    """Eight losses and no gain have a chance of 1 in 256: under 2.5% / 5, and over 2.5% / 50."""
    sizes = {f"c{n}": 40 for n in range(classes)}
    assert classify(sizes, {"c0": range(8)}, {"c1": range(8)}).outcome == outcome


def test_classes_that_are_too_small_to_judge_are_named_and_cost_the_others_nothing():
    sizes = {"big": 40, "other": 40} | {f"tiny{n}": 2 for n in range(700)}
    verdict = classify(sizes, {"big": range(8)}, {"other": range(8)})
    assert "on a class: big" in verdict.reasons[0]
    assert "too few test examples to judge (under 7): tiny0 (2), tiny1 (2)" in reasons(verdict)


def test_a_class_cannot_fade_over_several_weeks_either():
    weeks = [{"rare": range(lost), "big": range(15 - lost)} for lost in (15, 10, 5, 0)]
    assert classify({"big": 3000, "rare": 25}, *weeks[:2]).outcome == "promoted"
    assert "rare (from 80.0 in version 2 to 40.0" in classify({"big": 3000, "rare": 25}, *weeks).reasons[0]


def test_a_model_for_uneven_classes_is_judged_by_the_measure_that_chose_it():
    sizes, wrong = {"common": 950, "rare": 50}, {"common": range(57), "rare": range(3)}
    assert 'does not beat always answering "common" (95.0)' in classify(sizes, wrong).reasons[0]
    for measure, baseline in ((BALANCED_ACCURACY, 50), (CLASS_MACRO_F1, 100 * 0.95 / 1.95)):
        verdict = classify(sizes, wrong, measure=measure)
        assert verdict.outcome == "promoted"
        assert f'beats always answering "common" ({baseline:.1f})' in reasons(verdict)


def test_one_mistake_into_a_new_class_does_not_cost_a_whole_classs_f1():
    labels = ["a"] * 100 + ["b"] * 100
    test = [("", label, n) for n, label in enumerate(labels)]
    new, old = (ClassRows.of(labels, p) for p in (["c", *labels[1:]], labels))
    verdict = decide(
        test, Candidate(2, "abc", (), new), [Candidate(1, "ab", (), old)], CLASS_MACRO_F1, GateOptions()
    )
    assert verdict.comparison.new.value == pytest.approx(100 * (198 / 199 + 1) / 2)


def test_the_verdict_says_how_small_a_loss_could_have_been_shown():
    """With 100 gains and 100 losses in 1,000, the difference has a standard error of 1.41 points."""
    verdict = run_gate(model(2, range(100)), model(1, range(100, 200)))
    assert verdict.comparison.smallest_loss == pytest.approx(1.96 * 1.414, abs=0.1)
    assert "could have shown is 0.6 points" in reasons(run_gate(model(2), model(1)))


def test_a_larger_test_set_is_named_as_the_remedy_only_where_chance_could_explain_the_loss():
    sizes = {"a": 50, "b": 50}
    noisy = classify(sizes, {"a": range(6)}, {"a": range(6)}, {"b": range(3)}, max_drop=1)
    assert "version 1, the best so far" in noisy.reasons[0]
    assert "the best of 2 versions is partly luck. The remedy is a larger test set: about" in noisy.reasons[1]
    assert "larger test set" not in reasons(classify(sizes, {"a": range(20)}, {"a": range(20)}, {}))


def test_a_class_that_loses_most_of_its_training_examples_is_named():
    def index(rare):
        return ExampleIndex(
            splits={"train": [("", "rare" if n < rare else "big", str(n)) for n in range(200)]}
        )

    assert data_changes.shrunk_classes(index(12), index(1)) == {"rare": "rare (12 to 1)"}


@pytest.mark.parametrize(
    ("changes", "is_mix_up"),
    [
        ({"a>b": 20, "a>a": 80, "b>b": 100}, False),
        ({"a>b": 21, "a>a": 79, "b>b": 100}, True),  # over a tenth
        ({"a>b": 5, "a>a": 5, "b>b": 190}, False),
        ({"a>b": 3, "a>c": 3, "a>a": 4, "b>b": 190}, True),  # most of a class
        ({"a>n": 60, "a>a": 40, "b>b": 100}, False),  # to a new class
        ({"a|>a|b": 60, "a|b>b|": 60, "c|>c|": 80}, False),  # only added, or only removed
        ({"a|c>b|c": 21, "a|>a|": 79, "b|>b|": 100}, True),
        ({"a|>b|": 5, "b|>a|": 5, "a|b>a|b": 20, "c|>c|": 170}, True),  # swapped, but mostly together
    ],
)
def test_a_mix_up_is_over_a_tenth_of_the_examples_or_most_of_a_class(changes, is_mix_up):
    def label(text):
        return label_sets.of(text.split("|")) if "|" in text else text

    pairs = [change.split(">") for change, count in changes.items() for _ in range(count)]
    before, now = ([("", label(pair[side]), str(n)) for n, pair in enumerate(pairs)] for side in (0, 1))
    added = [("", label(pairs[0][0]), f"new {n}") for n in range(1000)]
    indexes = (ExampleIndex(splits={"train": rows}) for rows in (before, now + added))
    assert bool(data_changes.mix_up(*indexes, "abc", Corrections(corrections=[]))) == is_mix_up


def test_intervals_agree_with_scipy():
    assert intervals.wilson(0.9, 40) == pytest.approx(
        tuple(stats.binomtest(36, 40).proportion_ci(method="wilson"))
    )
    values = np.random.default_rng(0).choice([-100, 0, 100], 400, p=[0.05, 0.85, 0.1])
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=1).confidence_interval
    means = intervals.bootstrap(values[:, None], ACCURACY.compute)
    assert np.quantile(means, [0.025, 0.975]) == pytest.approx(tuple(expected), abs=0.3)


def test_calibration_error_is_the_mean_gap_between_confidence_and_accuracy():
    result = intervals.reliability([1.0, 0.9, 0.95, 0.55], [True, False, True, True])
    assert [(part["from"], part["examples"]) for part in result["calibration"]] == [(0.5, 1), (0.9, 3)]
    assert result["calibration_error"] == pytest.approx((0.45 + 0.85) / 4)


def test_data_changes_match_examples_by_content():
    before = ExampleIndex(splits={"train": [("a", "x", "1"), ("b", "x", "2"), ("c", "y", "3")], "test": []})
    now = ExampleIndex(splits={"train": [("renamed", "x", "1"), ("d", "z", "4")], "test": [("b", "y", "2")]})
    result = changes(before, now)
    assert {kind: change.first for kind, change in result.kinds.items()} == {
        "added": ["d"],
        "removed": ["c"],
        "relabelled": ["b (x → y)"],
        "in another split": ["b (train → test)"],
    }
    assert result.per_label == {"x": (2, 1), "z": (0, 1)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"min_score": 90}, "needs --registry"), ({"min_score": 0.9, "registry": "r"}, "Write 90")],
)
def test_a_min_score_that_would_do_nothing_is_refused(settings, message):
    with pytest.raises(RegraftError, match=message):
        Settings(**settings)

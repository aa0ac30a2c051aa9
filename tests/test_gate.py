"""The gate's rules, on made-up scores."""

import numpy as np
import pytest
from scipy import stats

from regraft import RegraftError, Settings
from regraft.data.example_index import ExampleIndex
from regraft.evaluation import intervals
from regraft.evaluation.data_changes import changes
from regraft.evaluation.gate import Candidate, decide
from regraft.evaluation.metrics import PerExampleScores
from regraft.settings import GateOptions

COUNT = 1000
TEST = [(f"{n}.jpg", "abcd"[n % 4], f"hash{n}") for n in range(COUNT)]


def model(number, wrong=(), labels="abcd", seen=(), scores=None):
    per_example = PerExampleScores(
        measure="accuracy",
        baseline='always answering "a"',
        scores=scores or [0 if n in wrong else 100 for n in range(COUNT)],
        baseline_scores=[100 if label == "a" else 0 for _, label, _ in TEST],
        confidence=[1] * COUNT,
    )
    return Candidate(number, list(labels), {f"hash{n}" for n in seen}, per_example)


def run_gate(new, current=None, **options):
    return decide(TEST, new, current, GateOptions(**options))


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
        (model(2, range(111)), model(1, range(500, 600)), {}, "refused", "more than the 1 allowed"),
        (model(2, range(110)), model(1, range(500, 600)), {}, "promoted", "-1.0 points"),
        (model(2, range(111)), model(1, range(500, 600)), {"max_drop": 2}, "promoted", "ties"),
        (model(2), model(1, range(50), "abcde"), {}, "refused", "gone from the labels: e"),
        (model(2), Candidate(1, "abcd", set(), None, "it is damaged"), {}, "promoted", "cannot be read"),
        (model(2), Candidate(1, "abcde", set(), None, "it is damaged"), {}, "refused", "gone"),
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


def test_a_new_class_counts_neither_for_nor_against_and_labels_go_by_name():
    class_d = range(3, COUNT, 4)
    verdict = run_gate(model(2, [0, 1], "dcba"), model(1, [0, 1, *class_d], "abc"))
    assert verdict.outcome == "promoted"
    assert verdict.comparison.examples == 750
    assert verdict.comparison.difference.value == 0
    assert "New classes, which the comparison leaves out: d" in reasons(verdict)
    per_class = {row.label: row.current and row.current.value for row in verdict.comparison.classes}
    assert per_class == pytest.approx({"a": 99.6, "b": 99.6, "c": 100, "d": None})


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


def test_intervals_agree_with_scipy():
    assert intervals.wilson(0.9, 40) == pytest.approx(
        tuple(stats.binomtest(36, 40).proportion_ci(method="wilson"))
    )
    values = np.random.default_rng(0).choice([-100, 0, 100], 400, p=[0.05, 0.85, 0.1])
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=1).confidence_interval
    assert intervals.bootstrap(values) == pytest.approx(tuple(expected), abs=0.3)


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

"""Small losses cannot add up: a new model and its data are also held against the best earlier version."""

import concurrent.futures
import itertools
import shutil

import pytest
from support.toy_weeks import Weeks, write_model, write_numbers, write_records

from regraft import RegraftError
from regraft.registry import overrides
from regraft.registry.entries import Entry, Inputs, Version
from regraft.registry.history import History
from regraft.registry.verify import verify
from regraft.settings import GateOptions
from regraft.steps.evaluate import evaluate
from regraft.steps.promote import promote

pytestmark = pytest.mark.slow


@pytest.fixture
def weeks(tmp_path, monkeypatch):
    return Weeks(tmp_path, monkeypatch)


@pytest.fixture
def slipping(weeks):
    """Each week is at most a point worse than the week before."""
    return [weeks.run(border=week / 2, max_drop=1) for week in range(12)]


def test_a_slow_decline_ends_two_points_below_the_best_version(weeks, slipping):
    scores = [100, *(verdict["comparison"]["new"]["value"] for verdict in slipping[1:])]
    assert scores[-1] < 97
    assert max(before - after for before, after in itertools.pairwise(scores)) <= 1
    assert [verdict["outcome"] == "promoted" for verdict in slipping] == [score >= 98 for score in scores]
    first = next(verdict for verdict in slipping if verdict["outcome"] == "refused")
    assert "the best so far, by more than the 2 points that twice --max-drop allows" in first["reasons"][0]
    assert first["against_best"]["current"]["value"] == 100
    assert max(len(verdict["gains"]) for verdict in slipping) == 5  # the current version and four more


def test_swapped_classes_are_refused_every_week_until_someone_promotes_them(weeks):
    weeks.run()
    for seed in (0, 1):
        verdict = weeks.run(seed=seed, sign=-1)
        assert (verdict["outcome"], verdict["comparison"]["difference"]["value"]) == ("refused", 100)
        assert "Since version 1, 400 of its 400 examples have moved" in verdict["reasons"][0]
        assert "negative → positive (200 of 200)" in verdict["reasons"][0]
    assert verdict["reasons"][0].endswith(f"regraft models promote {weeks.models} 3")
    assert "regraft models promote …/models 3" in (weeks.out / "report.html").read_text()
    overrides.promote(weeks.registry, 3)
    assert weeks.run(seed=2, sign=-1)["outcome"] == "promoted"


def test_three_refusals_in_a_row_are_told_loudly_until_a_model_is_promoted(weeks):
    weeks.run()
    verdicts = [weeks.run(border) for border in (10, 11, 12, 12)]
    assert [verdict["outcome"] for verdict in verdicts] == ["refused"] * 3 + ["unchanged"]
    assert ["THE LAST 3 MODELS WERE ALL REFUSED" in one["text"] for one in verdicts] == [
        False,
        False,
        True,
        True,
    ]
    assert (
        f"To use this model all the same, run: regraft models promote {weeks.models} 2" in verdicts[0]["text"]
    )
    weeks.run(seed=1)
    assert "REFUSED" not in weeks.run(10)["text"]


def test_labels_that_move_by_corrections_are_no_reason_to_refuse(weeks):
    weeks.run()
    rows = map(str.split, write_numbers(weeks.root / "new.numbers", sign=-1).read_text().splitlines())
    corrections = [{"file": name, "label": label, "sha256": ""} for name, label in rows]
    assert weeks.run(sign=-1, corrections=corrections)["outcome"] == "promoted"


def test_a_damaged_list_of_examples_lets_no_swap_through(weeks):
    weeks.run()
    (weeks.models / "versions/1/examples.json").unlink()
    verdict = weeks.run(sign=-1)
    assert verdict["outcome"] == "refused"
    assert "examples.json is damaged" in verdict["reasons"][0]


def test_a_class_that_lost_most_of_its_examples_is_refused_if_the_test_data_cannot_judge_it(weeks):
    weeks.run()
    data = weeks.root / "a.numbers"
    lines = data.read_text().splitlines(keepends=True)
    for kept, outcome in ((8, "refused"), (60, "promoted")):
        data.write_text("".join(lines[: 200 + kept]))
        records = write_records(data, weeks.root / f"records-{kept}")
        evaluate(model := write_model(weeks.root / "model", records), records, scores := f"{records}-scores")
        verdict = promote(model, records, scores, weeks.registry, GateOptions())
        assert verdict.outcome == outcome
        assert ("lost most of their training examples" in verdict.reasons[0]) == (outcome == "refused")


def test_a_manual_promotion_lifts_the_bound_and_a_rollback_restores_it(weeks):
    assert [weeks.run(border)["outcome"] for border in (0, 10)] == ["promoted", "refused"]
    overrides.promote(weeks.registry, 2)
    assert weeks.run(10, seed=1)["outcome"] == "promoted"
    assert [overrides.roll_back(weeks.registry).current for _ in range(2)] == [2, 1]
    assert weeks.run(10, seed=2)["outcome"] == "refused"


def test_a_version_whose_model_was_removed_is_no_bound_and_no_damage(weeks):
    weeks.run(0)
    weeks.run(2, max_drop=2)
    verdict = weeks.run(3, max_drop=0.9)
    assert (verdict["outcome"], verdict["best"]) == ("refused", 1)
    shutil.rmtree(weeks.models / "versions/1/model")
    verdict = weeks.run(3, seed=1, max_drop=0.9)
    assert (verdict["outcome"], verdict["best"]) == ("promoted", None)
    assert "Warning" not in verdict["text"]


def test_small_losses_of_rows_cannot_add_up_until_a_person_accepts_them(weeks):
    assert [weeks.run(rows=rows)["outcome"] for rows in (400, 324)] == ["promoted", "promoted"]
    assert "262 rows, 34.5% fewer than the 400 of version 1" in weeks.run(rows=262)["text"]
    assert weeks.run(rows=262, max_shrink=1)["outcome"] == "promoted"
    assert weeks.run(rows=250)["outcome"] == "promoted"
    assert "fewer than the 262 of version 3" in weeks.run(rows=205)["text"]


def test_two_runs_that_race_for_a_new_registry_are_judged_one_after_the_other(weeks):
    records = write_records(write_numbers(weeks.root / "a.numbers"), weeks.root / "records")
    models = [write_model(weeks.root / f"model{border}", records, border) for border in (0, 20)]
    for model in models:
        evaluate(model, records, f"{model}-scores")

    def submit(model):
        return promote(model, records, f"{model}-scores", weeks.registry, GateOptions(), checkpoint=model)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        verdicts = list(pool.map(submit, models))
    assert {verdict.compared_with is None for verdict in verdicts} == {True, False}
    assert weeks.current_border() == 0
    assert verify(weeks.registry).damaged == []


def history_of(*weeks):
    """Each week is a version's labels, its outcome and its gain over each version that was scored."""
    entries, current = [], None
    inputs = Inputs(data="", checkpoint="", settings={}, code="")
    for number, (labels, outcome, gains) in enumerate(weeks, start=1):
        version = Version(
            number=number, task="", labels=list(labels), rows=0, summary="", inputs=inputs, image=""
        )
        current = number if outcome == "promoted" else current
        fields = {"measure": "m", "gains": {str(other): gain for other, gain in gains.items()}}
        entries.append(Entry(outcome=outcome, reasons=[], by="", version=version, current=current, **fields))
    return History(entries, len(entries))


def test_versions_with_fewer_and_easier_classes_do_not_crowd_out_the_best_with_all_of_them():
    early = [("ab", "promoted", {n - 1: 0} if n > 1 else {}) for n in range(1, 6)]
    later = [("abc", "promoted", {n - 1: gain}) for n, gain in ((6, -1), (7, 0.5), (8, -1), (9, 0))]
    assert history_of(*early, *later).contenders("m", lambda _: True) == [5, 4, 7, 1]


def test_a_refused_week_with_swapped_labels_does_not_change_the_ranks():
    weeks = [("ab", "promoted", {}), ("ab", "promoted", {1: -1}), ("ab", "promoted", {2: 0.5, 1: -0.5})]
    levels = history_of(*weeks, ("ab", "refused", {3: 1, 1: 90})).levels("m")
    assert [levels[number] for number in (1, 2, 3)] == [0, -1, -0.5]


def test_a_version_that_was_rolled_back_does_not_return_when_its_model_is_removed(weeks):
    weeks.run()
    weeks.run(seed=1)
    overrides.roll_back(weeks.registry)
    shutil.rmtree(weeks.models / "versions/2/model")
    verdict = weeks.run(seed=1)
    assert (verdict["outcome"], verdict["current"]) == ("refused", 1)
    assert "version 2, which was rolled back" in verdict["reasons"][0]


def test_each_version_says_what_changed(weeks):
    weeks.run()
    verdict = weeks.run(seed=3, rows=410)
    assert "Changed since version 1: data, seed (0 → 3)." in verdict["reasons"]
    assert weeks.registry.history().current.changed == ["data", "seed (0 → 3)"]
    assert "<td>data, seed (0 → 3)</td>" in (weeks.out / "report.html").read_text()


def test_a_model_cannot_be_promoted_on_anothers_scores(weeks):
    weeks.run()
    records, scores = (str(weeks.root / "steps" / name) for name in ("records", "scores"))
    worse = write_model(weeks.root / "worse", records, border=20)
    with pytest.raises(RegraftError, match="not of this model"):
        promote(worse, records, scores, weeks.registry, GateOptions())

"""Decoding and scoring, against what is worked out by hand, by brute force and by seqeval."""

import itertools

import numpy as np
import pytest
from support.pytorch import in_pytorch

from regraft.evaluation import gate
from regraft.evaluation.measures import MICRO_F1
from regraft.evaluation.paired import Candidate
from regraft.settings import GateOptions
from regraft.tasks import list_data
from regraft.tasks.entities import scoring
from regraft.tasks.entities.data import rows, tags
from regraft.tasks.entities.data.documents import Span, cuts_word
from regraft.tasks.entities.decoding import Entity, TaggedText, likeliest_valid
from regraft.tasks.settings import TaskSettings


def results_of(*documents):
    results = scoring.Results(["LOC", "PER"])
    for truth, given in documents:
        results.add(
            [Span(*span) for span in truth], TaggedText("", [Entity(*span, "", 0.9) for span in given], 0.9)
        )
    return results


def scored(*documents):
    return results_of(*documents).score(range(len(documents))).metrics


def test_only_the_exact_span_and_type_is_right_and_each_mistake_has_one_kind():
    truth = [(0, 3, "PER"), (5, 9, "PER"), (10, 20, "LOC"), (30, 35, "LOC"), (40, 50, "ORG", True)]
    given = [(0, 3, "PER"), (5, 9, "LOC"), (10, 15, "LOC"), (22, 25, "PER")]
    metrics = scored((truth, given), ([], []))
    assert [metrics[name] for name in ("examples", "precision", "recall", "f1")] == [2, 1 / 4, 1 / 5, 2 / 9]
    assert metrics["mistakes"] == {"missed": 2, "invented": 1, "mistyped": 1, "wrong_edges": 1}
    assert [(row["label"], row["entities"], row["f1"]) for row in metrics["per_class"]] == [
        ("LOC", 2, 0),
        ("ORG", 1, 0),
        ("PER", 2, 0.5),
    ]


def test_a_span_in_several_parts_is_missed_even_by_one_from_its_start_to_its_end():
    assert scored(([(0, 9, "PER", True)], [(0, 9, "PER")]))["f1"] == 0


def test_the_interval_resamples_documents():
    spans = [(n, n + 1, "PER") for n in range(50)]
    by_document = scored(*[(spans, spans), (spans, [])] * 4)
    by_entity = scored(*[(spans[:1], spans[:1]), (spans[:1], [])] * 200)
    widths = [metrics["f1_high"] - metrics["f1_low"] for metrics in (by_document, by_entity)]
    assert by_document["f1"] == by_entity["f1"]
    assert widths[0] > 4 * widths[1]


@pytest.mark.parametrize(("places_found", "outcome"), [(20, "promoted"), (2, "refused")])
def test_the_gate_refuses_a_collapsed_type_though_the_whole_gains(places_found, outcome):
    def model(number, people, places):
        documents = [([(0, 3, "PER")], [(0, 3, "PER")] * (n < people)) for n in range(300)]
        documents += [([(0, 3, "LOC")], [(0, 3, "LOC")] * (n < places)) for n in range(20)]
        return Candidate(number, ["LOC", "PER"], (), results_of(*documents).rows())

    test = [(str(n), "", str(n)) for n in range(320)]
    verdict = gate.decide(test, model(2, 290, places_found), [model(1, 240, 20)], MICRO_F1, GateOptions())
    assert verdict.comparison.difference.low > 0
    assert verdict.outcome == outcome
    assert ("worse on a class: LOC" in verdict.reasons[0]) == (outcome == "refused")


@pytest.mark.parametrize("seed", range(20))
def test_decoding_finds_the_likeliest_of_all_valid_sequences(seed):
    names = tags.iob2(["A", "B"])
    scores = np.random.default_rng(seed).normal(size=(4, len(names)))

    def is_valid(path):
        steps = itertools.pairwise(["O", *(names[number] for number in path)])
        return all(tag[0] != "I" or before[2:] == tag[2:] for before, tag in steps)

    paths = filter(is_valid, itertools.product(range(len(names)), repeat=4))
    assert tuple(likeliest_valid(scores)) == max(paths, key=lambda path: scores[range(4), path].sum())


def test_a_word_is_a_run_of_letters_and_digits_with_their_accents():
    text = "e\u0301a b2-c 北京"
    assert [n for n in range(len(text) + 1) if cuts_word(text, n)] == [1, 2, 5]


@pytest.mark.parity
def test_scores_equal_seqevals_on_random_tags():
    rng = np.random.default_rng(0)
    choices = ["O", "O", *(f"{prefix}-{label}" for prefix in "BIES" for label in ("LOC", "PER"))]
    truth = rng.choice(choices, (300, 12))
    given = np.where(rng.random(truth.shape) < 0.2, rng.choice(choices, truth.shape), truth)
    code = "from seqeval.metrics import classification_report as report\n"
    code += "found = {name: float(row['f1-score']) for name, row in report(*given, output_dict=True).items()}"
    expected = in_pytorch(code, [truth.tolist(), given.tolist()])
    pairs = [
        (tags.spans_of(one), [span[:3] for span in tags.spans_of(other)])
        for one, other in zip(truth, given, strict=True)
    ]
    metrics = scored(*pairs)
    found = {"micro avg": metrics["f1"], "macro avg": metrics["macro_f1"]}
    found |= {row["label"]: row["f1"] for row in metrics["per_class"]}
    assert found == pytest.approx({name: expected[name] for name in found})


@pytest.mark.parity
def test_a_submission_to_wnut_17_gets_its_published_score(real_data):
    def spans(name):
        listing = list_data("entities", str(real_data / "wnut17" / name), TaskSettings())
        return [document.spans for _, document in rows.read(listing, 0)]

    counted = scoring.count(spans("emerging.test.annotated"), spans("submissions/spinningbytes.txt"))
    assert round(100 * MICRO_F1(counted), 2) == 40.78

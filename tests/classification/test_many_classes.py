"""Scores, reports, heads and the audit stay bounded as the classes and the examples grow."""

import collections
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference
from support.feature_tables import read_table
from support.task_parts import IMAGES, extract_features

from regraft import RegraftError, progress
from regraft.classification import fitting
from regraft.classification.audit import run as audit
from regraft.classification.extraction import Extraction
from regraft.classification.features import Features, read_sample
from regraft.classification.heads import vector_file
from regraft.classification.heads.linear_probe import LOGISTIC, SVM
from regraft.classification.heads.problem import Problem
from regraft.classification.heads.ridge import KERNEL, RIDGE
from regraft.evaluation import html, paired
from regraft.evaluation.metrics import Metrics
from regraft.evaluation.verdict import Verdict
from regraft.model_card import Lineage, ModelCard, Provenance
from regraft.objectives import SINGLE_LABEL, calibration
from regraft.objectives.class_scores import ACCURACY, ClassRows
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import read_records, write_records
from regraft.settings import ClassifierOptions
from regraft.steps.evaluate import _document
from regraft.tasks.images.features import fit_classifier


def scored(classes):
    rng, labels = np.random.default_rng(0), [f"c{n:04}" for n in range(classes)]
    truth = rng.integers(classes, size=3 * classes)
    predicted = np.where(rng.random(len(truth)) < 0.7, truth, rng.integers(classes, size=len(truth)))
    card = ModelCard.model_construct(
        labels=labels, measure="accuracy", made_from=Provenance.model_construct()
    )
    results = SINGLE_LABEL.results(Manifest.model_construct(labels=labels), card)
    for label, answer in zip(truth, predicted, strict=True):
        results.add("", [label], np.arange(classes) == answer)
    scores = results.score_all()
    document = _document(
        replace(scores, metrics=scores.metrics | {"confident_mistakes": []}), "images", "test"
    )
    return document, reference.confusion_matrix(truth, predicted, labels=range(classes))


def test_the_confusion_matrix_keeps_its_form_up_to_a_thousand_classes():
    document, expected = scored(1000)
    stored = document.model_dump()
    assert stored["format_version"] == 1
    assert stored["confusion_matrix"] == expected.tolist()
    assert "confusion_cells" not in stored


def test_past_a_thousand_classes_the_matrix_is_sparse_and_the_report_short(records, tmp_path):
    document, expected = scored(1001)
    document.write(str(tmp_path))
    stored = json.loads((tmp_path / "metrics.json").read_text())
    assert stored["format_version"] == Metrics.read(str(tmp_path)).format_version == 2
    assert "confusion_matrix" not in stored
    assert stored["confusion_cells"] == [[*cell, expected[*cell]] for cell in np.argwhere(expected).tolist()]
    assert (tmp_path / "metrics.json").stat().st_size < 300_000
    page = IMAGES.report.section(str(tmp_path), records, "")
    assert "These 100 of the 1,001 classes have the lowest F1" in page
    assert len(page) < 30_000


def test_a_comparison_of_thousands_of_classes_shows_the_largest_falls():
    labels = [f"c{n:04}" for n in range(3000)]
    old, new = (
        paired.Candidate(0, labels, (), ClassRows.of(labels, answers, [1.0] * 3000))
        for answers in (labels, [*labels[:-1], labels[0]])
    )
    comparison = paired.compare(labels, np.ones(3000, bool), new, old, ACCURACY)
    verdict = Verdict(
        outcome="promoted", reasons=[], comparison=comparison, compared_with=1, measure="accuracy"
    )
    page = html.render("regraft.evaluation", "comparison.html", verdict=verdict)
    assert re.findall(r"<th>(c\d+)</th>", page) == ["c2999", *labels[:99]]
    assert "the first 100 of 3,000 classes" in page


@pytest.fixture(scope="module")
def features(one_layer_backbone, ingest, tmp_path_factory):
    from support.pictures import write_classes

    root = tmp_path_factory.mktemp("uneven")
    ingest(
        write_classes(root / "in", {"red": 150, "green": 50, "blue": 6}),
        root / "r",
        split="60/20/20",
        shards=2,
    )
    extract_features(Extraction(str(root / "r"), one_layer_backbone, str(root / "features")))
    return str(root / "features")


def notes(function, *arguments, **options):
    with progress.redirect_events((events := []).append):
        function(*arguments, **options)
    return [event.text for event in events if event.kind == "note"]


def test_a_sample_keeps_each_classs_share_and_all_of_a_rare_one(features):
    described, whole = Features.read(features), read_table(features, "train")
    sample, counts = read_sample(features, described, "train", 30), collections.Counter(whole.labels.tolist())
    np.testing.assert_array_equal(sample.vectors, whole.vectors[sample.positions])
    np.testing.assert_array_equal(sample.labels, whole.labels[sample.positions])
    # Five of each, or all there are, and the rest in proportion.
    rest, others = 30 - 10 - counts[0], counts.total() - 10 - counts[0]
    expected = {0: counts[0]} | {label: 5 + (counts[label] - 5) * rest // others for label in (1, 2)}
    assert collections.Counter(sample.labels.tolist()) == expected
    assert read_sample(features, described, "validation", 7).positions == list(range(7))


@pytest.mark.parametrize("kind", [SVM, LOGISTIC, RIDGE, KERNEL], ids=lambda kind: kind.name)
def test_a_head_is_the_same_from_vectors_on_disk(kind, monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=200)
    vectors = (rng.normal(size=(200, 12)) + np.eye(12)[labels + 7]).astype(np.float32)

    def logits(stored):
        problem = Problem(stored, labels, classes=3, block_width=6).last_block()
        return next(kind.fit(problem, kind.grid[-1:])).logits(vectors[:, 6:])

    expected = logits(vectors)
    monkeypatch.setattr(vector_file, "_CHUNK_VALUES", 100)
    monkeypatch.setattr(vector_file, "_MAX_VALUES_IN_MEMORY", 0)
    stored = vector_file.collect(vectors)
    assert isinstance(stored, vector_file.VectorFile)
    np.testing.assert_allclose(logits(stored), expected, atol=0.02)


def test_a_head_that_is_fitted_on_a_sample_says_so(features, one_layer_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_FITTED_EXAMPLES", 30)
    monkeypatch.setattr(calibration, "MAX_VALIDATION_EXAMPLES", 20)
    options, splits = ClassifierOptions(classifier="auto"), Features.read(features).splits
    said = notes(fit_classifier, features, one_layer_backbone, str(tmp_path), options, saved_model=False)
    assert said[0].endswith(f"of the {splits['train'].records} train images")
    assert said[1].endswith(f"of the {splits['validation'].records} validation images")
    assert "validation accuracy 1.0000" in said[3]
    assert len(Lineage.read(str(tmp_path)).examples) == 206 - splits["test"].records


def test_the_audit_says_when_it_samples(features, tmp_path, monkeypatch):
    whole = audit.audit(features, str(tmp_path / "whole"))
    assert (whole.images, whole.sampled_from) == (206, None)
    monkeypatch.setattr(audit, "MAX_AUDITED_EXAMPLES", 103)
    assert "of the 206 images" in notes(audit.audit, features, str(tmp_path / "sample"))[0]
    assert 100 < len((tmp_path / "sample/mislabelled.csv").read_text().splitlines()) <= 104


def test_the_audit_notices_a_record_too_many_in_a_splits_last_shard(features, tmp_path):
    copy = shutil.copytree(features, tmp_path / "features")
    records = list(read_records(shard := str(max(copy.glob("test-*")))))
    write_records(shard, [*records, records[0]])
    with pytest.raises(RegraftError, match="but the manifest says"):
        audit.audit(str(copy), str(tmp_path / "out"))

"""The audit's count and ranking of wrong labels, on synthetic features."""

import csv
import json
import re
from collections import defaultdict

import numpy as np
import pytest

from regraft.backbones.vision.base import Architecture
from regraft.backbones.vision.spec import Preprocessing
from regraft.classification import features as dataset
from regraft.classification.audit.findings import Findings
from regraft.classification.audit.labels import check_labels
from regraft.classification.audit.run import audit
from regraft.classification.heads.vector_file import UnitVectors
from regraft.evaluation import html
from regraft.model_card import Provenance
from regraft.records.manifest import Shard, Split
from regraft.records.tfrecord import write_records

STRONG, WEAK = 6, 2.2  # distances between classes; of four classes, weak features mistake about a sixth


def noisy(sizes, distance, flips, seed=0, width=16):
    """Gaussian classes, in which the first `flips` labels are wrong."""
    rng, classes = np.random.default_rng(seed), len(sizes)
    labels = rng.permutation(np.repeat(np.arange(classes), sizes))
    centres = np.eye(width) if classes <= width else rng.normal(0, width**-0.5, (classes, width))
    vectors = rng.normal(size=(len(labels), width)) + distance * centres[labels]
    labels[:flips] = (labels[:flips] + rng.integers(1, classes, flips)) % classes
    return UnitVectors(vectors)[:], labels, classes


def test_a_weak_classifiers_mistakes_are_not_counted_as_wrong_labels():
    clean, flipped = (
        [check_labels(*noisy([90] * 4, WEAK, flips, seed)) for seed in range(5)] for flips in (0, 8)
    )
    assert (clean[0].suggested != noisy([90] * 4, WEAK, 0)[1]).sum() > 40
    assert np.median([check.wrong for check in clean]) <= 4
    assert all(4 <= check.wrong <= 24 and check.countable for check in flipped)


@pytest.mark.parametrize(
    ("sizes", "distance", "flips", "width"),
    [
        ([180, 180], STRONG, 0, 16),
        ([180, 180], STRONG, 8, 16),
        ([300, 50, 10], STRONG, 18, 16),
        ([1500] * 4, WEAK, 1200, 16),  # more images than the noise model is fitted on
        ([5] * 100, 20, 25, 96),
    ],
)
def test_the_count_follows_the_number_of_flips(sizes, distance, flips, width):
    check = check_labels(*noisy(sizes, distance, flips, width=width))
    assert check.countable
    # Flips that swamp a rare class partly vouch for each other, which costs a few.
    assert check.wrong == pytest.approx(flips, rel=0.25)
    assert check.interval[0] <= flips <= check.interval[1]


@pytest.mark.parametrize(("sizes", "distance"), [([120] * 3, 0), ([4] * 100, 0), ([2, 2], 9), ([1, 1], 9)])
def test_useless_features_or_a_handful_of_images_give_no_count(sizes, distance):
    check = check_labels(*noisy(sizes, distance, flips=sum(sizes) // 5))
    assert not check.countable
    assert np.isfinite(check.log_odds).all()


def test_the_only_image_of_a_class_is_not_counted_and_a_class_may_be_empty():
    assert check_labels(*noisy([100, 100, 0, 1, 1, 1], STRONG, 0)).wrong == 0


def test_a_single_class_has_no_wrong_labels():
    check = check_labels(np.eye(3), np.zeros(3, int), 1)
    assert (check.wrong, check.interval) == (0, (0, 0))


def audited(folder, vectors, labels, classes):
    """Writes features as extract_features would, without a backbone, and audits them."""
    folder.mkdir()
    rows = [dataset.encode(f"{n}.png", [int(label)], vectors[n]) for n, label in enumerate(labels)]
    write_records(f"{folder}/train.tfrecord", rows)
    shards = [Shard(file="train.tfrecord", records=len(rows))]
    preprocessing = Preprocessing(size=8, crop=None, interpolation="bilinear", mean=[0] * 3, std=[1] * 3)
    dataset.Features(
        task="images",
        labels=list("abcd"[:classes]),
        splits={"train": Split(records=len(rows), shards=shards, per_label={}, examples=len(rows))},
        architecture=Architecture(family="vit", config={}, preprocessing=preprocessing).model_dump(),
        made_from=Provenance(
            data_fingerprint="", checkpoint="", checkpoint_fingerprint="", seed=0, settings={}
        ),
    ).write(str(folder))
    return audit(str(folder), str(folder / "out"))


def section(findings):
    """Returns the text of the report's part on wrong labels."""
    previews = defaultdict(lambda: defaultdict(str))
    values = {"previews": previews, "heats": {}, "corrections": {}, "labels_json": "", "earlier_json": ""}
    values["twin_pairs"] = []
    page = html.render(
        "regraft.classification", "findings.html", findings=findings, noun="image", shown=str, **values
    )
    part = page.split("Probably mislabelled")[1].split("<h2>")[0]
    return " ".join(re.sub("<.*?>", " ", part).split())


def test_the_csv_and_the_report_show_the_score_that_orders_them(tmp_path):
    findings = audited(tmp_path / "one", *noisy([90] * 4, STRONG, 8))
    text = (tmp_path / "one/out/mislabelled.csv").read_text()
    rows = list(csv.DictReader(text.splitlines()))
    assert list(rows[0]) == ["file", "split", "label", "suggested", "probability", "error_probability"]
    scores = [float(row["error_probability"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert {row["file"] for row in rows[:8]} == {f"{n}.png" for n in range(8)}
    assert findings.doubted == round(sum(scores)) == 8
    assert "An estimated 8 of 360 images have the wrong label (95% interval" in section(findings)
    assert f"{scores[0]:.1%} likely mislabelled {rows[0]['file']}" in section(findings)

    assert audited(tmp_path / "two", *noisy([90] * 4, STRONG, 8)) == findings
    assert (tmp_path / "two/out/mislabelled.csv").read_text() == text


def test_the_report_says_when_it_cannot_count(tmp_path):
    text = section(audited(tmp_path / "features", *noisy([120] * 3, 0, 0)))
    assert "cannot be estimated" in text
    assert "An estimated" not in text


def test_findings_of_the_first_release_keep_their_own_meaning(tmp_path):
    doubt = {"file": "a.png", "split": "train", "label": "a", "suggested": "b", "probability": 0.75}
    counts = {"images": 360, "doubted": 111, "held_out": 72, "compared": 72, "twinned": 0}
    fields = {"format_version": 1, "doubts": [doubt], "twins": [], **counts}
    (tmp_path / "findings.json").write_text(json.dumps(fields))
    text = section(Findings.read(str(tmp_path)))
    assert "111 of 360 look more like another class" in text
    assert "looks like b (75.0%)" in text

import base64
import io
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from support.pictures import COLOURS, speckled, write_classes, write_files
from support.task_parts import extract_features

from regraft import RegraftError
from regraft.classification.extraction import Extraction
from regraft.evaluation.metrics import Confusion, Evaluation
from regraft.model_card import Epoch, ModelCard, Score
from regraft.objectives.calibration import calibrate
from regraft.objectives.class_scores import score
from regraft.settings import ClassifierOptions
from regraft.steps.evaluate import evaluate
from regraft.steps.report import write_report
from regraft.tasks.images.features import fit_classifier

HOSTILE = '<img src=x onerror="alert(1)">'


def test_metrics_equal_those_worked_out_by_hand():
    scores = score(list("aaaaaabbbc"), list("aaaaabbbaa"), list("abcd"))
    assert scores.confusion_matrix == [[5, 1, 0, 0], [1, 2, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]
    assert scores.accuracy == 0.7
    assert scores.majority_baseline == 0.6
    assert scores.balanced_accuracy == pytest.approx((5 / 6 + 2 / 3 + 0) / 3)
    assert (scores.accuracy_low, scores.accuracy_high) == pytest.approx((0.3968, 0.8922), abs=1e-4)
    assert [(c.precision, c.recall) for c in scores.per_class] == [
        (5 / 7, 5 / 6),
        (2 / 3, 2 / 3),
        (None, 0),
        (None, None),
    ]
    assert scores.macro_f1 == pytest.approx((10 / 13 + 2 / 3 + 0) / 3)


def test_a_constant_predictor_only_equals_the_baseline_and_has_a_low_macro_f1():
    scores = score(["a"] * 95 + ["b"] * 4 + ["c"], ["a"] * 100, list("abc"))
    assert scores.accuracy == 0.95
    assert scores.majority_baseline == 0.95
    assert scores.macro_f1 == pytest.approx(190 / 195 / 3)


def test_calibration_undoes_overconfidence_and_survives_a_perfect_score():
    labels = np.array([0] * 800 + [1] * 200)
    assert calibrate(np.tile([10.0, 0], (1000, 1)), labels).factor * 10 == pytest.approx(np.log(4), abs=0.01)
    assert calibrate(np.eye(2)[labels], labels).factor == pytest.approx(np.log(2003), abs=0.01)


def test_kfp_is_given_only_finite_numbers_and_a_small_matrix():
    labels = [str(n) for n in range(764)]
    metrics = {"examples": 3, "roc": float("inf"), "loss": float("nan"), "labels": labels}
    evaluation = Evaluation(metrics, "", Confusion(labels, [[0] * 764] * 764))
    assert evaluation.headline() == {"examples": 3.0}
    assert evaluation.small_confusion() is None


@pytest.fixture(scope="module")
def model(records, one_layer_backbone, tmp_path_factory):
    features, out = (str(tmp_path_factory.mktemp(name)) for name in ("features", "model"))
    extract_features(Extraction(records, one_layer_backbone, features))
    fit_classifier(features, one_layer_backbone, out, ClassifierOptions(), saved_model=False)
    return out


@pytest.fixture
def model_with_epochs(model, tmp_path):
    """The same model, with a history for the report to plot."""
    folder = str(shutil.copytree(model, tmp_path / "model"))
    card = ModelCard.read(folder)
    epoch = Epoch(epoch=1, steps=7, train_loss=0.5, validation=Score(value=1, loss=0.1))
    card.model_copy(update={"history": [*card.history, epoch], "best_epoch": 1}).write(folder)
    return folder


def evaluate_and_report(model, data, ingest, folder):
    ingest(data, folder / "records", split="none", allow="odd-classes")
    evaluate(model, str(folder / "records"), str(folder / "evaluation"), split="all")
    write_report(model, str(folder / "records"), str(folder / "evaluation"), str(folder / "report.html"))
    metrics = json.loads((folder / "evaluation/metrics.json").read_text())
    return metrics, Page((folder / "report.html").read_text())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_labels_are_matched_by_name_when_the_data_has_only_one_class(model, ingest, tmp_path):
    data = write_classes(tmp_path / "in", {"red": 5}, size=(41, 32))
    metrics, page = evaluate_and_report(model, data, ingest, tmp_path)
    assert metrics["accuracy"] == 1
    assert metrics["macro_f1"] == 1
    assert metrics["confusion_matrix"][2] == [0, 0, 5]
    assert "The model made none." in page.text


def test_the_report_is_self_contained_and_shows_mistakes_as_text_and_thumbnails(
    model_with_epochs, ingest, tmp_path
):
    data = write_files(
        write_classes(tmp_path / "in", {"red": 3}, size=(41, 32)),
        {f"{HOSTILE}/{HOSTILE}.png": speckled(0, COLOURS["blue"])},
    )
    metrics, page = evaluate_and_report(model_with_epochs, data, ingest, tmp_path)
    assert metrics["accuracy"] == 0.75
    assert f"labelled {HOSTILE}predicted blue" in page.text
    assert f"{HOSTILE}/{HOSTILE}.png" in page.text
    active = [pair for pair in page.tags if pair[0] in ("script", "link") or "onerror" in pair[1]]
    assert active == [("script", {})]
    *_, thumbnail, heat_map, curves = (
        attributes["src"] for _, attributes in page.tags if "src" in attributes
    )
    assert heat_map != thumbnail
    assert curves.startswith("data:image/png;base64,")
    picture = Image.open(io.BytesIO(base64.b64decode(thumbnail.partition(",")[2])))
    assert np.asarray(picture).mean((0, 1)).argmax() == 2


def test_many_classes_get_a_list_of_confusions_in_place_of_the_matrix(model, ingest, tmp_path):
    metrics, page = evaluate_and_report(
        model, write_classes(tmp_path / "in", {f"c{n}": 1 for n in range(40)} | {"red": 1}), ingest, tmp_path
    )
    assert len(metrics["confusion_matrix"]) == 43
    assert "only the commonest confusions" in page.text


def test_data_with_none_of_the_models_labels_is_refused(model, ingest, tmp_path):
    with pytest.raises(RegraftError, match=r"labels \(0, 1\) are none of the model's"):
        evaluate_and_report(model, write_classes(tmp_path / "in", {"0": 1, "1": 1}), ingest, tmp_path)

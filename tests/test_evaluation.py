import base64
import io
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from pictures import COLOURS, speckled, write_classes, write_files
from PIL import Image

from regraft import RegraftError
from regraft.evaluation.calibration import calibrate
from regraft.evaluation.classification import score
from regraft.evaluation.metrics import Confusion, Evaluation
from regraft.settings import TrainingOptions
from regraft.steps.evaluate import evaluate
from regraft.steps.fine_tune import fine_tune
from regraft.steps.report import write_report
from regraft.training.protocol import Start

HOSTILE = '<img src=x onerror="alert(1)">'


def test_figures_equal_those_worked_out_by_hand():
    scores = score(list("aaaaaabbbc"), list("aaaaabbbaa"), list("abcd"), majority="b")
    assert scores.confusion_matrix == [[5, 1, 0, 0], [1, 2, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]
    assert (scores.accuracy, scores.majority_baseline) == (0.7, 0.3)
    assert (scores.accuracy_low, scores.accuracy_high) == pytest.approx((0.3968, 0.8922), abs=1e-4)
    assert [(c.precision, c.recall) for c in scores.per_class] == [
        (5 / 7, 5 / 6),
        (2 / 3, 2 / 3),
        (None, 0),
        (None, None),
    ]
    assert scores.macro_f1 == pytest.approx((10 / 13 + 2 / 3 + 0) / 3)


def test_a_constant_predictor_is_exposed():
    scores = score(["a"] * 95 + ["b"] * 4 + ["c"], ["a"] * 100, list("abc"), majority="a")
    assert scores.accuracy == scores.majority_baseline == 0.95
    assert scores.macro_f1 == pytest.approx(190 / 195 / 3)


def test_calibration_undoes_overconfidence_and_survives_a_perfect_score():
    labels = np.array([0] * 800 + [1] * 200)
    assert calibrate(np.tile([10.0, 0], (1000, 1)), labels).factor * 10 == pytest.approx(np.log(4), abs=0.01)
    assert calibrate(np.eye(2)[labels], labels).factor == pytest.approx(np.log(2003), abs=0.01)


def test_kfp_is_given_only_finite_numbers_and_a_small_matrix():
    labels = [str(n) for n in range(764)]
    figures = {"examples": 3, "roc": float("inf"), "loss": float("nan"), "labels": labels}
    evaluation = Evaluation(figures, "", Confusion(labels, [[0] * 764] * 764))
    assert (evaluation.headline(), evaluation.small_confusion()) == ({"examples": 3.0}, None)


@pytest.fixture(scope="module")
def model(records, backbones, tmp_path_factory):
    out = str(tmp_path_factory.mktemp("model"))
    fine_tune(
        records, Start(backbones["vit"]), out, TrainingOptions(epochs=3, batch_size=8, learning_rate=3e-3)
    )
    return out


def scored(model, data, ingest, folder):
    ingest(data, folder / "records", split="none")
    evaluate(model, str(folder / "records"), str(folder / "evaluation"), split="all")
    write_report(model, str(folder / "records"), str(folder / "evaluation"), str(folder / "report.html"))
    return json.loads((folder / "evaluation/metrics.json").read_text()), Page(
        (folder / "report.html").read_text()
    )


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
    metrics, page = scored(model, write_classes(tmp_path / "in", {"red": 5}), ingest, tmp_path)
    assert (metrics["accuracy"], metrics["macro_f1"], metrics["confusion_matrix"][2]) == (1.0, 1.0, [0, 0, 5])
    assert "The model made none." in page.text


def test_the_report_is_self_contained_and_shows_mistakes_as_text_and_thumbnails(model, ingest, tmp_path):
    data = write_files(
        write_classes(tmp_path / "in", {"red": 3}), {f"{HOSTILE}/{HOSTILE}.png": speckled(0, COLOURS["blue"])}
    )
    metrics, page = scored(model, data, ingest, tmp_path)
    assert metrics["accuracy"] == 0.75
    assert f"labelled {HOSTILE}predicted blue" in page.text
    assert f"{HOSTILE}/{HOSTILE}.png" in page.text
    assert not [tag for tag, attributes in page.tags if tag in ("script", "link") or "onerror" in attributes]
    thumbnail, curves = (attributes["src"] for _, attributes in page.tags if "src" in attributes)
    assert curves.startswith("data:image/png;base64,")
    shown = Image.open(io.BytesIO(base64.b64decode(thumbnail.partition(",")[2])))
    assert np.asarray(shown).mean((0, 1)).argmax() == 2


def test_many_classes_get_a_list_of_confusions_in_place_of_the_matrix(model, ingest, tmp_path):
    metrics, page = scored(
        model, write_classes(tmp_path / "in", {f"c{n}": 1 for n in range(40)} | {"red": 1}), ingest, tmp_path
    )
    assert len(metrics["confusion_matrix"]) == 43
    assert "only the commonest confusions" in page.text


def test_data_with_none_of_the_models_labels_is_refused(model, ingest, tmp_path):
    with pytest.raises(RegraftError, match=r"labels \(0, 1\) are none of the model's"):
        scored(model, write_classes(tmp_path / "in", {"0": 1, "1": 1}), ingest, tmp_path)

import shutil
from dataclasses import replace

import numpy as np
import pytest
from pictures import write_classes
from scipy.special import softmax

import regraft
from regraft import RegraftError
from regraft.backbones.vision.identify import of_backbone
from regraft.settings import ClassifierOptions
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data.transforms import center_crop
from regraft.tasks.images.features.dataset import FeatureTable, read_table
from regraft.tasks.images.features.extract import extract_features
from regraft.tasks.images.features.linear_probe import fit_classifier, fit_head
from regraft.tasks.images.model.network import Network


@pytest.mark.parametrize("family", ["vit", "resnet"])
def test_ids_labels_and_vectors_stay_together_at_any_batch_size(backbones, ingest, tmp_path, family):
    data, backbone = write_classes(tmp_path / "in", {"blue": 3, "red": 4}), backbones[family]
    ingest(data, tmp_path / "records", split="none", shards=2 if family == "vit" else 8)
    network = Network.pretrained(of_backbone(backbone), backbone, 1)
    for batch_size in (4, 1):
        extract_features(str(tmp_path / "records"), backbone, str(tmp_path / "out"), batch_size=batch_size)
        table = read_table(str(tmp_path / "out"), "all")
        assert len(set(table.ids)) == len(table.ids) == 7
        assert table.labels.tolist() == [name.startswith("red/") for name in table.ids]
        views = [
            center_crop((data / name).read_bytes(), network.architecture.preprocessing) for name in table.ids
        ]
        np.testing.assert_allclose(table.vectors, network.features(np.stack(views)), atol=2e-3, rtol=1e-3)


def test_a_damaged_cache_of_activations_changes_no_feature(records, backbones, tmp_path):
    def extract():
        extract_features(
            records,
            backbones["dinov2"],
            str(tmp_path / "out"),
            cache=FeatureCache(str(tmp_path / "work")),
            for_fine_tuning=True,
        )
        return read_table(str(tmp_path / "out"), "train").vectors

    fresh = extract()
    cached = sorted((tmp_path / "work").rglob("*.npy"))
    assert len(cached) == 90
    for index, file in enumerate(cached[:20]):
        file.write_bytes(file.read_bytes()[: 20 * index])
    np.testing.assert_allclose(extract(), fresh, atol=2e-3)


def blobs(seed, sizes, distance=2.0):
    """Overlapping classes, in features of very unequal scale and offset."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    vectors = rng.normal(size=(len(labels), 6)) + distance * np.eye(6)[labels]
    return FeatureTable([], labels, vectors * [1, 2, 3, 1, 2, 0] + 50, splits=np.array([]))


@pytest.mark.parametrize("kind", ["svm", "logistic"])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_folded_head_is_accurate_and_calibrated(kind, classes):
    train, validation, test = (blobs(seed, [500] * classes) for seed in range(3))
    head = fit_head(train, validation, classes, kind, balanced=False, seed=0)
    probabilities = softmax(test.vectors @ head.kernel + head.bias, axis=1)
    accuracy = (probabilities.argmax(1) == test.labels).mean()
    # No classifier can beat 92.1% on two such classes, or 82.3% on four.
    assert accuracy == pytest.approx({2: 0.921, 4: 0.823}[classes], abs=0.025)
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.03)


def test_validation_data_chooses_the_regularisation_but_not_the_weights():
    train, validation = blobs(0, [100] * 3), blobs(1, [100] * 3)
    vectors = np.r_[validation.vectors, [[60, 50, 50, 50, 50, 1e4]]]
    outlier = replace(validation, labels=np.r_[validation.labels, 0], vectors=vectors)
    one, two = (fit_head(train, table, 3, "logistic", False, 0) for table in (validation, outlier))
    assert one.c == two.c
    np.testing.assert_allclose(one.kernel / one.kernel.max(), two.kernel / two.kernel.max(), atol=1e-9)


def test_class_weights_rescue_a_rare_class():
    train, validation, test = (blobs(seed, [950, 40], distance=1.2) for seed in range(3))

    def rare_recall(balanced):
        head = fit_head(train, validation, 2, "logistic", balanced, 0)
        return ((test.vectors @ head.kernel + head.bias).argmax(1)[test.labels == 1] == 1).mean()

    assert rare_recall(False) < 0.4
    assert rare_recall(True) > 0.65


def test_a_class_missing_from_training_keeps_its_place_and_is_never_chosen():
    head = fit_head(blobs(0, [50, 0, 50]), validation := blobs(1, [20, 20, 20]), 3, "svm", False, 0)
    assert set((validation.vectors @ head.kernel + head.bias).argmax(1)) == {0, 2}


def test_the_fitted_model_answers_by_name_and_holds_no_pickle(photos, backbones, ingest, tmp_path):
    names = {"red": "1", "green": "2", "blue": "10"}
    for colour, name in names.items():
        shutil.copytree(photos / colour, tmp_path / "in" / name)
    ingest(tmp_path / "in", tmp_path / "records")
    features, model = str(tmp_path / "features"), tmp_path / "model"
    extract_features(str(tmp_path / "records"), backbones["vit"], features)
    fit_classifier(features, backbones["vit"], str(model), ClassifierOptions(), saved_model=False)
    predictions = regraft.load(model).predict([photos / colour / "000.png" for colour in names])
    assert [prediction.label for prediction in predictions] == ["1", "2", "10"]
    assert sorted(file.name for file in model.glob("[!.]*")) == [
        "model.json",
        "model.keras",
        "trained_on.json",
    ]
    with pytest.raises(RegraftError, match="not from this backbone"):
        fit_classifier(features, backbones["dinov2"], str(model), ClassifierOptions())

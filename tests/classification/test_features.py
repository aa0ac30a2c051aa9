import shutil

import numpy as np
import pytest
from support.feature_tables import read_table
from support.pictures import write_classes
from support.task_parts import extract_features

import regraft
from regraft import RegraftError
from regraft.backbones.vision.identify import of_backbone
from regraft.classification.extraction import Extraction
from regraft.settings import ClassifierOptions
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.features import fit_classifier
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.network.classifier import Network


@pytest.mark.slow
@pytest.mark.parametrize("family", ["vit", "resnet"])
def test_ids_labels_and_vectors_stay_together_at_any_batch_size(backbones, ingest, tmp_path, family):
    data, backbone = write_classes(tmp_path / "in", {"blue": 3, "red": 4}), backbones[family]
    ingest(data, tmp_path / "records", split="none", shards=2 if family == "vit" else 8)
    network = Network.pretrained(of_backbone(backbone), backbone, 1)
    for batch_size in (4, 1):
        extract_features(
            Extraction(str(tmp_path / "records"), backbone, str(tmp_path / "out")), batch_size=batch_size
        )
        table = read_table(str(tmp_path / "out"), "all")
        assert len(set(table.ids)) == len(table.ids) == 7
        assert table.labels.tolist() == [name.startswith("red/") for name in table.ids]
        views = [
            center_crop((data / name).read_bytes(), network.architecture.preprocessing) for name in table.ids
        ]
        np.testing.assert_allclose(table.vectors, network.features(np.stack(views)), atol=2e-3, rtol=1e-3)


@pytest.mark.slow
def test_a_damaged_cache_of_activations_changes_no_feature(records, backbones, tmp_path):
    def extract():
        extract_features(
            Extraction(
                records,
                backbones["dinov2"],
                str(tmp_path / "out"),
                cache=FeatureCache(str(tmp_path / "work")),
                for_fine_tuning=True,
            )
        )
        return read_table(str(tmp_path / "out"), "train").vectors

    fresh = extract()
    cached = sorted((tmp_path / "work").rglob("*.npy"))
    assert len(cached) == 90
    for index, file in enumerate(cached[:20]):
        file.write_bytes(file.read_bytes()[: 20 * index])
    np.testing.assert_allclose(extract(), fresh, atol=2e-3)


@pytest.mark.slow
def test_the_fitted_model_answers_by_name_and_holds_no_pickle(photos, backbones, ingest, tmp_path):
    names = {"red": "1", "green": "2", "blue": "10"}
    for colour, name in names.items():
        shutil.copytree(photos / colour, tmp_path / "in" / name)
    ingest(tmp_path / "in", tmp_path / "records")
    features, model = str(tmp_path / "features"), tmp_path / "model"
    extract_features(Extraction(str(tmp_path / "records"), backbones["vit"], features))
    fit_classifier(features, backbones["vit"], str(model), ClassifierOptions(), saved_model=False)
    predictions = regraft.load(model).predict([photos / colour / "000.png" for colour in names])
    assert [prediction.label for prediction in predictions] == ["1", "2", "10"]
    assert sorted(file.name for file in model.glob("[!.]*")) == [
        "leaderboard.json",
        "model.json",
        "model.keras",
        "reference.json",
        "reference.npy",
        "trained_on.json",
    ]
    with pytest.raises(RegraftError, match="not from this backbone"):
        fit_classifier(features, backbones["dinov2"], str(model), ClassifierOptions())

import importlib.resources
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tiny_models import write_checkpoint

from regraft import RegraftError
from regraft.backbones.vision.identify import of_backbone, untrained
from regraft.checkpoints.strip import strip_head
from regraft.settings import CheckpointOptions
from regraft.tasks.images.data.transforms import center_crop
from regraft.tasks.images.model.network import Network

REFERENCE = json.loads((Path(__file__).parent / "fixtures/reference_features.json").read_text())["features"]


def network_of(backbone, size=None):
    return Network.pretrained(of_backbone(str(backbone)).at_size(size), str(backbone), classes=2)


@pytest.mark.parametrize(
    ("family", "heads"),
    [("dinov2", ["classifier"]), ("vit", ["classifier", "vit.pooler.dense"]), ("resnet", ["fc"])],
)
def test_heads_go_and_the_rest_stays_bit_for_bit(backbones, family, heads):
    dropped = json.loads(Path(backbones[family], "backbone.json").read_text())["dropped"]
    assert dropped == [f"{head}.{part}" for head in heads for part in ("bias", "weight")]
    source, kept = (load_file(f"{backbones[family]}{end}/model.safetensors") for end in ("-source", ""))
    assert {name: kept[name].tobytes() for name in kept} == {
        name: source[name].tobytes() for name in source if name not in dropped
    }


def test_loading_names_every_missing_misshapen_and_extra_tensor(tmp_path):
    def spoil(tensors):
        tensors["dinov2.layernorm.shift"] = tensors.pop("dinov2.layernorm.bias")
        tensors["dinov2.encoder.layer.1.mlp.fc1.bias"] = np.zeros(5, np.float32)

    strip_head(str(write_checkpoint(tmp_path / "in", "dinov2", edit=spoil)), str(tmp_path / "out"))
    expected = (
        r"(?s)missing: layernorm.bias.*shape: encoder.layer.1.mlp.fc1.bias \[5\].*network: layernorm.shift"
    )
    with pytest.raises(RegraftError, match=expected):
        network_of(tmp_path / "out")


def test_a_sharded_bfloat16_checkpoint_loads(tmp_path):
    source = write_checkpoint(tmp_path / "in", "vit")
    tensors = {k: v.astype(ml_dtypes.bfloat16) for k, v in load_file(source / "model.safetensors").items()}
    (source / "model.safetensors").unlink()
    shards = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for file in set(shards.values()):
        save_file({name: tensors[name] for name in tensors if shards[name] == file}, source / file)
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    strip_head(f"{tmp_path}//in/", str(tmp_path / "out"))
    gamma = network_of(tmp_path / "out").backbone.norm.gamma.numpy()
    assert gamma.tolist() == tensors["vit.layernorm.weight"].tolist()


@pytest.mark.parametrize("family", ["dinov2", "vit"])
def test_a_transformer_takes_another_size_that_fits_its_patches(backbones, family):
    assert network_of(backbones[family], 48).features(np.zeros((1, 48, 48, 3))).shape == (1, 32)
    with pytest.raises(RegraftError, match="Use 48 or 56"):
        network_of(backbones[family], 50)


def test_a_transformer_computes_in_mixed_precision_and_pools_in_float32(backbones):
    network = Network.pretrained(of_backbone(backbones["vit"]), backbones["vit"], 2, "mixed_float16")
    assert network.backbone.model.output.dtype == "float16"
    assert network.features.output.dtype == "float32"


@pytest.mark.parametrize(
    ("name", "family"), [("resnet50", "resnet"), ("ResNet50", "application"), ("vgg16", "application")]
)
def test_an_untrained_network_is_found_by_name(name, family):
    assert untrained(name).family == family


def test_a_model_of_no_family_is_refused_with_the_list_of_families(tmp_path):
    source = write_checkpoint(tmp_path / "in", "vit")
    (source / "config.json").write_text('{"model_type": "beit"}')
    strip_head(str(source), str(tmp_path / "out"))
    with pytest.raises(RegraftError, match=r'(?s)"beit".*a Keras model.*DINOv2.*ViT.*resnet18.*Inception'):
        of_backbone(str(tmp_path / "out"))


def test_a_checkpoint_that_states_its_scaling_refuses_another(backbones, tmp_path):
    strip_head(backbones["vit"], str(tmp_path), CheckpointOptions(input_scaling="none"))
    with pytest.raises(RegraftError, match="states its own input scaling"):
        of_backbone(str(tmp_path))


@pytest.mark.parity
@pytest.mark.parametrize("name", REFERENCE)
def test_features_of_a_real_photo_agree_with_pytorch(hub, tmp_path, name):
    strip_head(name, str(tmp_path))
    network = network_of(tmp_path)
    photo = (importlib.resources.files("sklearn.datasets.images") / "china.jpg").read_bytes()
    ours = network.features(center_crop(photo, network.architecture.preprocessing)[None]).numpy()[0]
    theirs = np.array(REFERENCE[name])
    assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) > 0.9999

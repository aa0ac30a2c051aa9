import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.paths import DOCS
from support.release_files import command
from support.tiny_models import seeded_references, write_checkpoint

from regraft import RegraftError
from regraft.backbones.text.families import FAMILIES as TEXT_FAMILIES
from regraft.backbones.vision.families import FAMILIES
from regraft.backbones.vision.identify import check_config, of_backbone, untrained
from regraft.checkpoints.strip import strip_head
from regraft.settings import CheckpointOptions
from regraft.tasks.images.network.classifier import Network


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


@pytest.mark.parametrize(
    ("key", "kind", "nearest"),
    [
        ("model_type", "beit", "google/vit-base"),
        ("model_type", "swinv2", "microsoft/swin"),
        ("model_type", "siglip2", "google/siglip"),
        ("model_type", "convnextv2", "timm/convnext"),
        ("model_type", "mobilevit", "timm/mobilenetv3"),
        ("model_type", "mamba", "facebook/dinov2-small"),
        ("architecture", "tf_efficientnetv2_s", "timm/efficientnet"),
        ("architecture", "resnext50_32x4d", "timm/resnet50"),
        ("architecture", "vit_base_patch16_clip_224", "laion/CLIP"),
        ("architecture", "vit_small_patch14_dinov2", "facebook/dinov2-small"),
        ("architecture", "vit_small_patch14_reg4_dinov2", "facebook/dinov2-with-registers"),
        ("architecture", "vit_small_patch16_dinov3", "facebook/dinov3"),
    ],
)
def test_a_model_of_no_family_is_refused_from_its_config_with_the_nearest(tmp_path, key, kind, nearest):
    (tmp_path / "config.json").write_text(json.dumps({key: kind}))
    with pytest.raises(RegraftError, match=f'(?s)"{kind}".*nearest.*--model {nearest}'):
        check_config(str(tmp_path), "team/model")


@pytest.mark.parametrize(
    ("case", "file", "changes", "message"),
    [
        ("swin", "config", {"use_absolute_embeddings": True}, "use_absolute_embeddings = True"),
        ("swin", "preprocessor_config", {"size": 48}, "48 px, and its windows fit only a multiple of 32"),
        ("transformers_resnet", "config", {"downsample_in_bottleneck": True}, "builds only False"),
        ("timm_vit", "config", {"model_args": {"global_pool": "avg"}}, "global_pool = 'avg'"),
        ("convnext", "config", {"model_args": {"act_layer": "relu"}}, "changes act_layer"),
        ("siglip", "config", {"vision_config": {"vision_use_head": False}}, "vision_use_head"),
    ],
)
def test_a_variant_that_would_be_built_wrongly_is_refused(tmp_path, case, file, changes, message):
    files = seeded_references()[case]["files"]
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content | (changes if name == f"{file}.json" else {})))
    with pytest.raises(RegraftError, match=message):
        check_config(str(tmp_path), "team/model")


def test_the_command_lists_every_family_with_a_name_to_try():
    rows = json.loads(command("backbones", "--json"))
    assert [row["family"] for row in rows] == [*FAMILIES, *TEXT_FAMILIES]
    text, page = command("backbones"), (DOCS / "backbones.md").read_text()
    assert "--model microsoft/resnet-50 (24 M parameters, Apache-2.0)" in text
    for row in rows:
        assert f"{row['title']}: {row['good_for']}" in text
        assert f"`{row['example']}`" in page


def test_a_checkpoint_that_states_its_scaling_refuses_another(backbones, tmp_path):
    strip_head(backbones["vit"], str(tmp_path), CheckpointOptions(input_scaling="none"))
    with pytest.raises(RegraftError, match="states its own input scaling"):
        of_backbone(str(tmp_path))

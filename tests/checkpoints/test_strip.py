"""Which tensors go, from TensorFlow and safetensors checkpoints."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file
from support.tf_checkpoints import LAYOUTS, bits, narrowed, of_shapes, read, save_v2

from regraft import RegraftError
from regraft.checkpoints.heads import find_heads
from regraft.checkpoints.strip import strip_head
from regraft.checkpoints.types import StoredTensor
from regraft.cli import app
from regraft.settings import CheckpointOptions

BACKBONE = {"conv1/weights": (3, 3, 3, 8), "conv1/BatchNorm/moving_mean": (8,)}


@pytest.fixture
def strip(tmp_path):
    def run(tensors, **options):
        source = save_v2(tmp_path / "in/model.ckpt", tensors)
        stripped = strip_head(str(source), str(tmp_path / "out"), CheckpointOptions(**options))
        return stripped, read(tmp_path / "out")

    return run


@pytest.mark.parametrize(
    ("layout", "architecture", "classes", "count"),
    [
        ("bert_base_chinese_released", "bert", None, 199),
        ("bert_tiny_after_squad", "bert", None, 39),
        ("bert_tiny_released", "bert", None, 39),
        ("slim_inception_resnet_v2", "slim InceptionResnetV2", 1001, 896),
        ("slim_inception_resnet_v2_2_classes_adam", "slim InceptionResnetV2", 2, 896),
        ("slim_inception_v3", "slim InceptionV3", 1001, 376),
        ("slim_mobilenet_v2_released_ema", "slim MobilenetV2", 1001, 260),
    ],
)
def test_real_layouts_keep_their_backbone_bit_for_bit(strip, layout, architecture, classes, count):
    source = narrowed(layout)
    stripped, kept = strip(source)
    assert stripped.architecture == architecture
    assert stripped.classes == classes
    assert len(kept) == count
    assert not [name for name in kept if re.search("(?i)logits|cls/|adam|rmsprop|average|step|power", name)]
    assert bits(kept) == bits({n: source.get(f"{n}/ExponentialMovingAverage", source[n]) for n in kept})
    assert sorted([*kept, *stripped.dropped]) == sorted(source)


def test_the_layout_of_a_tf2_hub_model_loses_its_dense_head(strip):
    graph = "_CHECKPOINTABLE_OBJECT_GRAPH"
    shapes = {n: shape for n, (_, shape) in LAYOUTS["tf2_object_graph_mobilenet"].items() if n != graph}
    stripped, kept = strip(of_shapes(shapes))
    assert stripped.classes == 5
    assert len(kept) == 260
    assert all(name.startswith("layer_with_weights-0/MobilenetV2") for name in kept)


def test_a_real_tf2_checkpoint_restores_under_a_new_head(tmp_path):
    def build(classes):
        backbone = [
            keras.layers.Conv2D(4, 3),
            keras.layers.BatchNormalization(),
            keras.layers.GlobalAvgPool2D(),
        ]
        return keras.Sequential(
            [keras.Input((8, 8, 3)), *backbone, keras.layers.Dense(7), keras.layers.Dense(classes)]
        )

    old, new = build(5), build(764)
    old.compile("adam", "mse")
    old.fit(np.ones((2, 8, 8, 3)), np.ones((2, 5)), verbose=0)
    tf.train.Checkpoint(model=old, opt=old.optimizer, step=tf.Variable(3)).save(tmp_path / "in/ckpt")
    stripped = strip_head(str(tmp_path / "in"), str(tmp_path / "out"))
    tf.train.Checkpoint(model=new).read(f"{tmp_path}/out/{stripped.checkpoint}").expect_partial()
    assert stripped.classes == 5
    assert stripped.kept == 8
    assert [w.tobytes() for w in new.get_weights()[:-2]] == [w.tobytes() for w in old.get_weights()[:-2]]


@pytest.mark.parametrize(("ema", "expected"), [(True, 2), (False, 1)])
def test_averaged_weights_are_preferred_and_training_state_goes(strip, ema, expected):
    values = {"w": 1, "w/ExponentialMovingAverage": 2, "w/adam_m": 3, "w/m": 3, "bn/moving_mean": 4, "q/v": 5}
    tensors = {name: np.full(3, value, "float32") for name, value in values.items()}
    _, kept = strip(tensors | {"global_step": np.int64(9)}, ema=ema)
    assert {name: value[0] for name, value in kept.items()} == {"w": expected, "bn/moving_mean": 4, "q/v": 5}


def test_both_heads_go_and_a_backbone_layer_as_wide_stays(strip):
    backbone = BACKBONE | {"wide/weights": (8, 1001), "wide/biases": (1001,)}
    heads = {
        "Logits/weights": (1001, 1001),
        "AuxLogits/conv/weights": (5, 5, 8, 4),
        "AuxLogits/fc/weights": (4, 1001),
    }
    stripped, kept = strip(of_shapes({f"Net/{name}": shape for name, shape in (backbone | heads).items()}))
    assert sorted(kept) == sorted(f"Net/{name}" for name in backbone)
    assert stripped.classes == 1001


def test_ambiguous_layers_are_listed_until_drop_or_keep_decides(strip):
    tensors = of_shapes(BACKBONE | {"a/kernel": (8, 16), "b/kernel": (16, 10), "b/bias": (10,)})
    with pytest.raises(RegraftError, match=r"(?s)cannot tell.*\n  b  \[16, 10\]\n.*--drop"):
        strip(tensors)
    assert strip(tensors, drop="b")[0].dropped == ["b/bias", "b/kernel"]
    assert strip(tensors, keep="b")[0].dropped == []


def test_a_second_task_beside_a_named_head_is_asked_about(strip):
    with pytest.raises(RegraftError, match=r"are heads:\n  box  \[8, 4\]\nName"):
        strip(of_shapes(BACKBONE | {"logits/kernel": (8, 5), "box/kernel": (8, 4)}))


@pytest.mark.parametrize(
    ("backbone", "heads"),
    [
        ({"vgg_16/fc7/weights": (1, 1, 8, 8), "vgg_16/fc7/biases": (8,), "Variable": ()}, ["vgg_16/fc8"]),
        ({"InceptionV3/Conv2d_1a/weights": (3, 3, 3, 8)}, ["InceptionV3/Logits/Conv", "new_logits"]),
        ({"module/bert/pooler/dense/kernel": (8, 8)}, ["module/cls/seq_relationship"]),
        (BACKBONE | {"efficientnet/head/conv2d/kernel": (1, 1, 8, 9), "ema.norm.weight": (8,)}, []),
    ],
)
def test_heads_are_told_from_backbones_among_the_users_own_names(strip, backbone, heads):
    shapes = backbone | {
        f"{h}/{part}": s for h in heads for part, s in (("weights", (8, 5)), ("biases", (5,)))
    }
    assert sorted(strip(of_shapes(shapes))[1]) == sorted(backbone)


def test_a_saved_model_and_a_checkpoint_with_an_iterator_are_stripped(tmp_path):
    model = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(7), keras.layers.Dense(5, name="predictions")]
    )
    model.export(tmp_path / "a", verbose=False)
    tf.train.Checkpoint(model=model, data=iter(tf.data.Dataset.range(3))).save(tmp_path / "b/ckpt")
    for source in ("a/saved_model.pb", "b"):
        strip_head(str(tmp_path / source), str(tmp_path / "out"))
        assert {tuple(shape) for _, shape in tf.train.list_variables(tmp_path / "out")} == {(3, 7), (7,), ()}


def test_shards_without_an_index_are_one_model(tmp_path):
    for number, shapes in enumerate((STEM, linear(mid=(8, 8, 3, 3), fc=(5, 8))), start=1):
        save_file(of_shapes(shapes), first := tmp_path / f"model-0000{number}-of-00002.safetensors")
    assert strip_head(str(first), str(tmp_path / "out")).kept == 2


def test_patterns_override_and_must_match(strip):
    source = narrowed("slim_inception_v3")
    _, kept = strip(source, drop=["Mixed_7*"], keep="Logits")
    assert {name.split("/")[1] for name in source} - {name.split("/")[1] for name in kept} == {
        *("AuxLogits", "Mixed_7a", "Mixed_7b", "Mixed_7c")
    }
    with pytest.raises(RegraftError, match=r"(?s)--drop Aux matches no tensor.*--keep Logit matches no"):
        strip(source, drop="Aux", keep="Logit")


@pytest.mark.parametrize("scope", ["", "regression/"])
def test_a_checkpoint_that_is_all_head_is_refused(strip, scope):
    with pytest.raises(RegraftError, match="is all head"):
        strip(of_shapes({f"{scope}W": (784, 10), f"{scope}b": (10,)}))


def test_stripping_twice_changes_nothing(strip, tmp_path):
    def files(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    # Without backbone.json, fc would be taken for a head the second time.
    strip(of_shapes(BACKBONE | {"fc/weights": (8, 16), "logits/weights": (16, 10)}))
    once = files(tmp_path / "out")
    for target in ("again", "out"):
        assert strip_head(str(tmp_path / "out"), str(tmp_path / target)).dropped == []
        assert files(tmp_path / target) == once


def linear(**layers):
    return {f"{name.replace('__', '.')}.weight": shape for name, shape in layers.items()}


STEM = linear(stem=(8, 3, 3, 3))


@pytest.mark.parametrize(
    ("config", "backbone", "heads", "classes"),
    [
        (
            {"architecture": "efficientnet_b0", "pretrained_cfg": {"classifier": "classifier"}},
            STEM | linear(conv_head=(16, 8, 1, 1)),
            linear(classifier=(10, 16)),
            10,
        ),
        (
            {"architecture": "convnext_tiny", "pretrained_cfg": {"classifier": "head.fc"}},
            STEM | linear(head__norm=(8,)),
            linear(head__fc=(10, 8)),
            10,
        ),
        (
            {"architecture": "inception_v3", "pretrained_cfg": {"classifier": "fc"}},
            STEM,
            linear(fc=(10, 8), AuxLogits__conv0=(4, 8, 5, 5), AuxLogits__fc=(10, 4)),
            10,
        ),
        (
            {"model_type": "distilbert"},
            linear(distilbert__embeddings__word_embeddings=(30, 8)),
            linear(pre_classifier=(8, 8), classifier=(2, 8)),
            2,
        ),
        (
            {"model_type": "bert"},
            linear(bert__pooler__dense=(8, 8)),
            linear(cls__predictions__transform__dense=(8, 8), qa_outputs=(2, 8)),
            None,
        ),
        ({"model_type": "bert"}, linear(embeddings__word_embeddings=(30, 8), pooler__dense=(8, 8)), {}, None),
        (
            {},
            STEM | linear(classifier__0=(16, 8), classifier__3=(16, 16)),
            linear(classifier__6=(10, 16)),
            10,
        ),
        ({}, STEM | linear(b1__se__fc=(8, 8), b2__se__fc=(8, 8)), linear(fc=(10, 8)), 10),
    ],
)
def test_heads_of_pytorch_families(config, backbone, heads, classes):
    found = find_heads([StoredTensor(*item) for item in (backbone | heads).items()], config, pytorch=True)
    assert set(found.reasons) == set(heads)
    assert found.classes == classes
    assert found.ambiguous == {}


def test_a_lone_safetensors_file_gives_its_averaged_backbone(tmp_path):
    tensors = of_shapes(STEM | linear(fc=(10, 8), model_ema__stem=(8, 3, 3, 3), model_ema__fc=(10, 8)))
    save_file(tensors, tmp_path / "last.safetensors")
    strip_head(str(tmp_path / "last.safetensors"), str(tmp_path / "out"))
    kept = load_file(tmp_path / "out/model.safetensors")
    assert bits(kept) == bits({"stem.weight": tensors["model_ema.stem.weight"]})


@pytest.mark.slow
def test_a_dry_run_prints_only_its_plan_and_writes_nothing(cli, tmp_path):
    source = save_v2(tmp_path / "in/model.ckpt-5", narrowed("slim_inception_resnet_v2_2_classes_adam"))
    # In its own process, where TensorFlow's start-up would write to standard error.
    done = cli("strip", source.parent, "--out", tmp_path / "out", "--dry-run")
    assert re.search(r"Architecture: slim InceptionResnetV2\nClasses: +2\n", done.stdout)
    assert re.search(r"auxiliary head +InceptionResnetV2/AuxLogits/Logits/biases +\[2\]", done.stdout)
    assert done.stderr == ""
    assert not (tmp_path / "out").exists()


def test_the_command_reports_what_it_wrote_as_json(tmp_path, capsys):
    source = save_v2(tmp_path / "in/model.ckpt-5", narrowed("slim_inception_resnet_v2_2_classes_adam"))
    flags = ["--out", str(tmp_path / "out"), "--json", "--drop", "Block8", "--drop", "Conv2d_7b_1x1"]
    app(["strip", str(source), *flags], standalone_mode=False)
    result = json.loads(capsys.readouterr().out)
    assert result["kept"] == len(read(result["checkpoint"]))
    assert len(result["dropped"]) == 1899 - 874

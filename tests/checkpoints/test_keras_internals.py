"""Keras's private names, which any release of it may change."""

import re

import keras
import pytest
from support.paths import ROOT

from regraft.checkpoints import keras_internals


def test_skipping_the_gradient_sum_fails_once_keras_has_renamed_it(monkeypatch):
    name = "_all_reduce_sum_gradients"
    optimizer = keras.optimizers.AdamW()
    monkeypatch.delattr(next(kind for kind in type(optimizer).__mro__ if name in vars(kind)), name)
    with pytest.raises(AttributeError, match=f"has no {name}"):
        keras_internals.skip_gradient_sum(optimizer)


@pytest.mark.parametrize("name", ["_functional", "_nodes_by_depth"])
def test_a_graph_under_another_name_is_an_error_and_not_a_model_without_one(name):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="last")])
    assert keras_internals.nodes_of(model)[-1].operation.name == "last"
    del vars(model if name == "_functional" else model._functional)[name]
    with pytest.raises(AttributeError, match=name):
        keras_internals.nodes_of(model)


def test_only_one_module_imports_from_keras_src():
    private = re.compile(r"^\s*(from|import) keras\.src", re.MULTILINE)
    importers = [path.name for path in (ROOT / "regraft").rglob("*.py") if private.search(path.read_text())]
    assert importers == ["keras_internals.py"]

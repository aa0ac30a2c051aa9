import keras
import numpy as np
import pytest
from keras import layers

from regraft.tasks.settings import TaskSettings
from regraft.training.optimizer import adamw
from regraft.training.protocol import Recipe


@pytest.mark.parametrize(
    ("layer", "shapes", "kernels"),
    [
        (lambda: layers.SeparableConv2D(2, 3), [(4, 4, 3)], 2),
        (lambda: layers.DepthwiseConv2D(3), [(4, 4, 3)], 1),
        (lambda: layers.Conv2DTranspose(2, 3), [(4, 4, 3)], 1),
        (lambda: layers.GRU(2), [(4, 3)], 2),
        (lambda: layers.Dense(2, lora_rank=1), [(3,)], 2),
        (lambda: layers.MultiHeadAttention(2, 2), [(4, 3), (4, 3)], 4),
        (lambda: layers.LayerNormalization(axis=(1, 2)), [(4, 3)], 0),
        (layers.PReLU, [(4, 4, 3)], 0),
    ],
)
def test_weight_decay_shrinks_every_kind_of_kernel_and_nothing_else(layer, shapes, kernels):
    (built := layer())(*map(keras.Input, shapes))
    variables = built.trainable_variables
    for variable in variables:
        variable.assign(np.ones(variable.shape))
    recipe = Recipe.from_options(
        TaskSettings(), epochs=1, batch_size=1, learning_rate=0.5, weight_decay=0.5, patience=1
    )
    adamw(recipe, 1, variables).apply([keras.ops.zeros(v.shape) for v in variables], variables)
    means = sorted(float(variable.numpy().mean()) for variable in variables)
    assert means == [0.75] * kernels + [1] * (len(variables) - kernels)

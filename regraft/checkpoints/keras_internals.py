"""Every use of a private name of Keras 3. None has a default, so each fails if Keras renames it."""

from typing import Any

import keras
from keras.src import ops
from keras.src.applications import convnext, inception_resnet_v2
from keras.src.legacy.saving import saving_options, saving_utils
from keras.src.saving.serialization_lib import SafeModeScope

ConvNeXt = convnext.ConvNeXt
# Layers that keras.applications defines, and that Keras finds in an .h5 only if it is handed them.
APPLICATION_LAYERS = {
    "CustomScaleLayer": inception_resnet_v2.CustomScaleLayer,
    "LayerScale": convnext.LayerScale,
    "StochasticDepth": convnext.StochasticDepth,
}
OPERATION_MODULES = {
    name: module.__name__
    for module in (ops.numpy, ops.nn, ops.core, ops.math, ops.image)
    for name, item in vars(module).items()
    if isinstance(item, type) and issubclass(item, keras.Operation) and item.__module__ == module.__name__
}


def graph_of(model: keras.Model) -> Any:
    return model._functional if isinstance(model, keras.Sequential) else model


def has_graph(operation: Any) -> bool:
    return isinstance(operation, keras.Model) and isinstance(graph_of(operation), keras.Function)


def nodes_of(model: keras.Model) -> list[Any]:
    """Lists the calls in a model's graph, each after those that it depends on."""
    by_depth = graph_of(model)._nodes_by_depth
    return [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]]


def producer(tensor: Any) -> tuple[Any, list[Any]]:
    """Returns the operation that made a symbolic tensor, and its inputs."""
    operation, node, _ = tensor._keras_history
    return operation, operation._inbound_nodes[node].input_tensors


def sublayers(layer: keras.Layer, include_self: bool = True, recursive: bool = True) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=include_self, recursive=recursive)


def model_from_legacy_config(config: dict[str, Any]) -> keras.Model:
    """Builds a model from a config of the kind that an .h5 holds, and runs no code stored in it."""
    with saving_options.keras_option_scope(use_legacy_config=True), SafeModeScope(True):
        return saving_utils.model_from_config(config)


def skip_gradient_sum(optimizer: keras.Optimizer) -> None:
    """Stops an optimizer from summing the replicas' gradients. Keras has no public way."""
    if not hasattr(optimizer, "_all_reduce_sum_gradients"):
        raise AttributeError("Keras has no _all_reduce_sum_gradients. Install the one in constraints.txt.")
    optimizer._all_reduce_sum_gradients = lambda gradients_and_variables: gradients_and_variables

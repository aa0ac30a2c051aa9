"""A question answering model as a SavedModel."""

import tensorflow as tf

from regraft.backbones.text.bert import INPUTS, SpanNetwork


def signature() -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec((None, None), tf.int32, name) for name in INPUTS}


def write_saved_model(network: SpanNetwork, folder: str) -> None:
    @tf.function(input_signature=list(signature().values()), autograph=False)
    def serve(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = network(dict(zip(INPUTS, (input_ids, input_mask, segment_ids), strict=True)))
        return {"start_logits": logits[0], "end_logits": logits[1]}

    module = tf.Module()
    module.weights = [variable.value for variable in network.variables.values()]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, f"{folder}/saved_model", serve, options)

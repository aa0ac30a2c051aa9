"""The table of text encoder families, by the `model_type` in their configuration."""

from dataclasses import dataclass, field

from regraft.backbones.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class EncoderFamily:
    """Says how a family differs from BERT, whose names the rest of this package uses.

    Attributes:
        class_prefix: How the family's class names start in Transformers.
        weight_prefix: The scope of the encoder's weights in a checkpoint that has a head.
        tokenizer: The class that reads, runs and writes the family's tokenizer.
        config_keys: The family's key in config.json for each field of `EncoderConfig` that it renames.
        config_defaults: The defaults that differ from those of `EncoderConfig`, by field.
        weight_names: Parts of BERT's weight names, with the family's. They are replaced in this order.
        segment_embeddings: Whether token type embeddings are added to the words'.
        attention_output_dropout: Whether dropout follows the attention's output layer.
    """

    class_prefix: str
    weight_prefix: str
    tokenizer: type[Tokenizer] = Tokenizer
    config_keys: dict[str, str] = field(default_factory=dict)
    config_defaults: dict[str, float] = field(default_factory=dict)
    weight_names: dict[str, str] = field(default_factory=dict)
    segment_embeddings: bool = True
    attention_output_dropout: bool = True


FAMILIES = {
    "bert": EncoderFamily(class_prefix="Bert", weight_prefix="bert"),
    "distilbert": EncoderFamily(
        class_prefix="DistilBert",
        weight_prefix="distilbert",
        config_keys={
            "hidden_size": "dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "intermediate_size": "hidden_dim",
            "hidden_act": "activation",
            "hidden_dropout_prob": "dropout",
            "attention_probs_dropout_prob": "attention_dropout",
        },
        config_defaults={"num_hidden_layers": 6, "head_dropout": 0.1},
        weight_names={
            "encoder.layer": "transformer.layer",
            "attention.self.query": "attention.q_lin",
            "attention.self.key": "attention.k_lin",
            "attention.self.value": "attention.v_lin",
            "attention.output.dense": "attention.out_lin",
            "attention.output.LayerNorm": "sa_layer_norm",
            "intermediate.dense": "ffn.lin1",
            "output.dense": "ffn.lin2",
            "output.LayerNorm": "output_layer_norm",
        },
        segment_embeddings=False,
        attention_output_dropout=False,
    ),
}

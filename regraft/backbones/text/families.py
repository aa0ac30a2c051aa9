"""The table of text encoder families, by the `model_type` in their configuration."""

from dataclasses import dataclass, field

from regraft.backbones.listing import FamilyListing


@dataclass(frozen=True)
class EncoderFamily:
    """Says how a family differs from BERT, whose names the rest of this package uses.

    Attributes:
        listing: What users are told of it.
        class_prefix: How the family's class names start in Transformers.
        weight_prefix: The scope of the encoder's weights in a checkpoint that has a head.
        config_keys: The family's key in config.json for each field of `EncoderConfig` that it renames.
        config_defaults: The defaults that differ from those of `EncoderConfig`, by field.
        weight_names: Parts of BERT's weight names, with the family's. They are replaced in this order.
        segment_embeddings: Whether token type embeddings are added to the words'.
        attention_output_dropout: Whether dropout follows the attention's output layer.
        positions_follow_padding: Whether positions are counted from the padding token's id plus one.
        relative_positions: Whether every block's attention has a bias for the distance between two tokens.
        classifier: Transformers' head for a whole text: a dense layer's name, its activation, and the name
            of the last layer.
    """

    listing: FamilyListing
    class_prefix: str
    weight_prefix: str
    config_keys: dict[str, str] = field(default_factory=dict)
    config_defaults: dict[str, float] = field(default_factory=dict)
    weight_names: tuple[tuple[str, str], ...] = ()
    segment_embeddings: bool = True
    attention_output_dropout: bool = True
    positions_follow_padding: bool = False
    relative_positions: bool = False
    classifier: tuple[str, str, str] = ("pooler.dense", "tanh", "classifier")


_ROBERTA_CLASSIFIER = ("classifier.dense", "tanh", "classifier.out_proj")

FAMILIES = {
    "bert": EncoderFamily(
        FamilyListing(
            "BERT", "google-bert/bert-base-uncased", 109, "Apache-2.0", "English; MiniLM is one too", "bert"
        ),
        class_prefix="Bert",
        weight_prefix="bert",
    ),
    "distilbert": EncoderFamily(
        FamilyListing(
            "DistilBERT",
            "distilbert/distilbert-base-uncased",
            66,
            "Apache-2.0",
            "English, in half of BERT's time",
            "distil|mobilebert|squeezebert",
        ),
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
        weight_names=(
            ("encoder.layer", "transformer.layer"),
            ("attention.self.query", "attention.q_lin"),
            ("attention.self.key", "attention.k_lin"),
            ("attention.self.value", "attention.v_lin"),
            ("attention.output.dense", "attention.out_lin"),
            ("attention.output.LayerNorm", "sa_layer_norm"),
            ("intermediate.dense", "ffn.lin1"),
            ("output.dense", "ffn.lin2"),
            ("output.LayerNorm", "output_layer_norm"),
        ),
        segment_embeddings=False,
        attention_output_dropout=False,
        classifier=("pre_classifier", "relu", "classifier"),
    ),
    "roberta": EncoderFamily(
        FamilyListing(
            "RoBERTa",
            "FacebookAI/roberta-base",
            124,
            "MIT",
            "English, more accurately than BERT",
            "roberta|deberta|modernbert|longformer|bart",
        ),
        class_prefix="Roberta",
        weight_prefix="roberta",
        config_defaults={"vocab_size": 50265, "pad_token_id": 1},
        positions_follow_padding=True,
        classifier=_ROBERTA_CLASSIFIER,
    ),
    "xlm-roberta": EncoderFamily(
        FamilyListing(
            "XLM-RoBERTa",
            "FacebookAI/xlm-roberta-base",
            277,
            "MIT",
            "about 100 languages",
            "xlm(?:-roberta)?|camembert|rembert|xmod|mt5|mbart",
        ),
        class_prefix="XLMRoberta",
        weight_prefix="roberta",
        config_defaults={"pad_token_id": 1},
        positions_follow_padding=True,
        classifier=_ROBERTA_CLASSIFIER,
    ),
    "mpnet": EncoderFamily(
        FamilyListing(
            "MPNet",
            "sentence-transformers/all-mpnet-base-v2",
            109,
            "Apache-2.0",
            "English intents and topics, while frozen",
            "mpnet",
        ),
        class_prefix="MPNet",
        weight_prefix="mpnet",
        config_defaults={"vocab_size": 30527, "pad_token_id": 1},
        weight_names=(
            ("attention.self.query", "attention.attn.q"),
            ("attention.self.key", "attention.attn.k"),
            ("attention.self.value", "attention.attn.v"),
            ("attention.output.dense", "attention.attn.o"),
            ("attention.output.LayerNorm", "attention.LayerNorm"),
        ),
        segment_embeddings=False,
        positions_follow_padding=True,
        relative_positions=True,
        classifier=_ROBERTA_CLASSIFIER,
    ),
}

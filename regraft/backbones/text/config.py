"""Reads an encoder's configuration from Transformers' config.json or Google's bert_config.json."""

from typing import Literal, NamedTuple

from pydantic import PositiveInt, ValidationError

from regraft.backbones.listing import suggest_nearest
from regraft.backbones.text.families import FAMILIES, EncoderFamily
from regraft.checkpoints import locate
from regraft.errors import RegraftError
from regraft.storage.documents import Value

BERT_CONFIG = "bert_config.json"
CLASSIFIER_SUFFIX = "ForSequenceClassification"


class HeadSpec(NamedTuple):
    """Says how checkpoints store the dense layer that a task puts on the encoder.

    Attributes:
        name: The layer's name in Transformers.
        units: The number of its outputs.
        tf1_prefix: What precedes "weights" and "bias" in Google's checkpoints.
        dropout_key: The key in config.json for the dropout rate of its input.
        class_suffix: How the whole model's class name ends in Transformers.
    """

    name: str
    units: int
    tf1_prefix: str
    dropout_key: str
    class_suffix: str


class EncoderConfig(Value):
    """Holds any family's configuration, under BERT's names and with Transformers' defaults."""

    model_type: str = "bert"
    vocab_size: PositiveInt = 30522
    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "relu"] = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: PositiveInt = 512
    type_vocab_size: PositiveInt = 2
    layer_norm_eps: float = 1e-12
    position_embedding_type: Literal["absolute"] = "absolute"
    pad_token_id: int | None = 0
    head_dropout: float = 0.0

    @property
    def family(self) -> EncoderFamily:
        return FAMILIES[self.model_type]

    @property
    def first_position(self) -> int:
        return (self.pad_token_id or 0) + 1 if self.family.positions_follow_padding else 0

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings - self.first_position

    def widest(self, length: int) -> int:
        """Returns a token's share of the largest tensor: the attention scores, or the feed-forward layer."""
        return max(self.num_attention_heads * length, self.intermediate_size)

    def operations(self, length: float) -> float:
        """Returns a token's share of the floating-point operations, in a sequence of this length."""
        width = self.hidden_size
        return 4 * self.num_hidden_layers * width * (2 * width + self.intermediate_size + length)

    def to_transformers(self, head: HeadSpec | None) -> dict[str, object]:
        """Returns the content of config.json."""
        keys = _keys(self.family, head)
        config = {keys.get(field, field): value for field, value in self if head or field != "head_dropout"}
        return config | {
            "architectures": [self.family.class_prefix + (head.class_suffix if head else "Model")],
            # A server that finds neither takes float16. Transformers 4 reads the second.
            "dtype": "float32",
            "torch_dtype": "float32",
        }


def _keys(family: EncoderFamily, head: HeadSpec | None) -> dict[str, str]:
    return family.config_keys | ({"head_dropout": head.dropout_key} if head else {})


def read_config(folder: str, model_name: str, head: HeadSpec | None = None) -> EncoderConfig:
    """Reads and checks the configuration in a local folder. Messages call the folder `model_name`."""
    for file in (BERT_CONFIG, locate.CONFIG):
        if stored := locate.read_json(folder, file):
            break
    else:
        raise RegraftError(
            f"The model {model_name} has no {BERT_CONFIG} or {locate.CONFIG} beside it.\n"
            "Name its file with --bert-config-file."
        )
    model_type = str(stored.get("model_type") or stored.get("architecture") or "bert")
    if not (family := FAMILIES.get(model_type)):
        remedy = suggest_nearest(model_type, (x.listing for x in FAMILIES.values()), FAMILIES["bert"].listing)
        raise RegraftError(
            f'The model {model_name} is of type "{model_type}", and text needs {" or ".join(FAMILIES)}.\n'
            + remedy
        )
    keys = _keys(family, head)
    renamed = {field: stored[key] for field, key in keys.items() if key in stored} | {
        "model_type": model_type
    }
    try:
        config = EncoderConfig.model_validate(family.config_defaults | stored | renamed)
    except ValidationError as error:
        problem = error.errors()[0]
        field = str(problem["loc"][0])
        cause = f"{problem['msg']}, not {problem['input']!r}"
    else:
        if config.hidden_size % config.num_attention_heads == 0:
            return config
        field = "num_attention_heads"
        cause = f"It should divide the width, {config.hidden_size}"
    raise RegraftError(
        f"{model_name}/{file}: '{keys.get(field, field)}' is invalid. {cause}.\n"
        "Correct the file, or use another model."
    )


def classifies_text(folder: str) -> bool:
    """Tells whether a folder's config.json is that of a classifier of whole texts."""
    return CLASSIFIER_SUFFIX in str(locate.read_json(folder, locate.CONFIG).get("architectures"))

"""The sizes of a BERT or DistilBERT, from either kind of configuration file."""

from typing import Literal

import pydantic
from pydantic import PositiveInt

from regraft.checkpoints import locate
from regraft.errors import RegraftError
from regraft.storage.documents import Value

BERT_CONFIG = "bert_config.json"

_DISTILBERT = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}


class EncoderConfig(Value):
    """The fields have BERT's names and Transformers' defaults."""

    model_type: Literal["bert", "distilbert"] = "bert"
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
    qa_dropout: float = 0.0

    def transformers_config(self) -> dict[str, object]:
        distilled = self.model_type == "distilbert"
        config = {_DISTILBERT.get(name, name) if distilled else name: value for name, value in self}
        return config | {"architectures": [f"{'DistilBert' if distilled else 'Bert'}ForQuestionAnswering"]}


def read(folder: str, shown: str) -> EncoderConfig:
    config = locate.read_json(folder, BERT_CONFIG) or locate.read_json(folder, locate.CONFIG)
    if not config:
        raise RegraftError(
            f"The model {shown} has no {BERT_CONFIG} or {locate.CONFIG} beside it.\n"
            "Question answering needs a BERT or DistilBERT. Name its file with --bert-config-file."
        )
    kind = config.get("model_type") or config.get("architecture") or "bert"
    if kind not in ("bert", "distilbert"):
        raise RegraftError(
            f'The model {shown} is of type "{kind}", and question answering needs a BERT or DistilBERT.\n'
            "Try --model google-bert/bert-base-uncased."
        )
    if kind == "distilbert":
        renamed = {ours: config[theirs] for ours, theirs in _DISTILBERT.items() if theirs in config}
        config = {"num_hidden_layers": 6, "qa_dropout": 0.1} | config | renamed
    try:
        architecture = EncoderConfig.model_validate(config)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise RegraftError(
            f"The configuration of {shown} has {problem['loc'][0]} {problem['input']!r}, "
            f"which Regraft cannot "
            f"run. {problem['msg']}."
        ) from None
    if architecture.hidden_size % architecture.num_attention_heads:
        raise RegraftError(f"The configuration of {shown} has heads that do not divide its width. Check it.")
    return architecture

"""Checks, reads and writes the encoder of entity tagging, with or without a head for tags."""

from regraft.backbones.text.config import EncoderConfig, read_config
from regraft.backbones.text.weights import EncoderCheckpoint, Weights
from regraft.errors import RegraftError
from regraft.tasks.base import ModelSummary
from regraft.tasks.entities.settings import EntitySettings
from regraft.tokens.encoders import refuse_too_many_blocks

# As Transformers names it.
HEAD = "classifier"
DEFAULT_LENGTH = 256
_ANY_HEAD = (f"{HEAD}.", "pre_classifier.")


class TaggerCheckpoint(EncoderCheckpoint):
    def encoder_weights(self, tensors: Weights) -> Weights:
        return self.weights(
            {name: value for name, value in tensors.items() if not name.startswith(_ANY_HEAD)}
        )

    def model_weights(self, tags: int) -> Weights:
        """Reads the encoder with a head for so many tags."""
        tensors = self.tensors()
        shapes = {f"{HEAD}.weight": (tags, self.config.hidden_size), f"{HEAD}.bias": (tags,)}
        if any(name not in tensors or tensors[name].shape != shape for name, shape in shapes.items()):
            raise RegraftError(
                f"{self._name} has no head for {tags} tags. Train one: regraft run DATA --model {self._name}"
            )
        return self.encoder_weights(tensors) | {name: tensors[name].astype("float32") for name in shapes}

    def write_model(self, weights: Weights, tags: list[str], folder: str) -> None:
        """Writes a folder that Transformers opens as a token classifier."""
        config = self.config.to_transformers(None) | {
            "architectures": [f"{self.config.family.class_prefix}ForTokenClassification"],
            "id2label": dict(enumerate(tags)),
            "label2id": {tag: number for number, tag in enumerate(tags)},
        }
        self.write(weights, folder, config)


def window_length(config: EncoderConfig, wanted: int | None, usual: int = DEFAULT_LENGTH) -> int:
    """Returns how many tokens a window holds, given --max-seq-length."""
    if (wanted or 0) > config.max_tokens:
        raise RegraftError(f"This model takes at most {config.max_tokens} tokens. Lower --max-seq-length.")
    return wanted or min(usual, config.max_tokens)


def check_config(folder: str, name: str) -> None:
    read_config(folder, name)


def check(backbone: str, name: str, options: EntitySettings) -> ModelSummary:
    if not backbone:
        raise RegraftError("Entity tagging needs a pretrained model. Leave out --mode.")
    checkpoint = TaggerCheckpoint(backbone, name)
    length = window_length(checkpoint.config, options.max_seq_length)
    refuse_too_many_blocks(checkpoint.config, options.trainable_blocks)
    checkpoint.encoder_weights(checkpoint.tensors())
    casing = "uncased" if checkpoint.tokenizer.lower_case else "cased"
    return ModelSummary(
        f"({checkpoint.config.num_hidden_layers} layers, {casing}) in windows of {length} tokens"
    )

"""Checks the encoder that text classification starts from."""

from regraft.backbones.text.config import read_config
from regraft.errors import RegraftError
from regraft.tasks.base import ModelSummary
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint
from regraft.tasks.text.settings import TextSettings
from regraft.tokens.encoders import refuse_too_many_blocks


def check_config(folder: str, name: str) -> None:
    read_config(folder, name)


def check(backbone: str, name: str, options: TextSettings) -> ModelSummary:
    if not backbone:
        raise RegraftError("Text classification needs a pretrained model. Leave out --mode scratch.")
    checkpoint = TextCheckpoint(backbone, name)
    refuse_too_many_blocks(checkpoint.config, options.trainable_blocks)
    usual = checkpoint.architecture(options.max_seq_length)
    network = checkpoint.resized(usual, None, options.tokens_read(usual.max_seq_length))
    checkpoint.encoder_weights()
    if options.transformers_compatible:
        _refuse_incompatible(checkpoint, network, name, options)
    prompt = f', the prompt "{network.prompt}"' if network.prompt else ""
    parts = f"{checkpoint.config.num_hidden_layers} layers, {network.pooling} pooling{prompt}"
    windows = f", in windows of {network.max_seq_length}" if network.max_tokens else ""
    return ModelSummary(f"({parts}) at up to {network.reach:,} tokens{windows}")


def _refuse_incompatible(
    checkpoint: TextCheckpoint, network: TextArchitecture, name: str, options: TextSettings
) -> None:
    causes = {
        f"the Dense modules of {name}": bool(network.sentence_layers),
        f"the pooling of {name} in a classifier": checkpoint.config.family.relative_positions,
        "a kernel head, which --classifier auto may choose": options.classifier == "auto",
        "the n-grams that --search names": options.searches("ngrams"),
        "more than one window, which --max-tokens asks for": bool(network.max_tokens),
    }
    if found := [cause for cause, applies in causes.items() if applies]:
        raise RegraftError(
            f"Transformers cannot run {found[0]}. Leave out that or --transformers-compatible."
        )

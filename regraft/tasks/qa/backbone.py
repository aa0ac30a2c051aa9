"""Checks the encoder that question answering starts from, which may have a span head already."""

from regraft.backbones.text.config import HeadSpec, read_config
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.errors import RegraftError
from regraft.tasks.base import ModelSummary
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tasks.qa.windows import choose_sizes
from regraft.tokens.encoders import refuse_too_many_blocks

SPAN_HEAD = HeadSpec(
    name="qa_outputs",
    units=2,
    tf1_prefix="cls/squad/output_",
    dropout_key="qa_dropout",
    class_suffix="ForQuestionAnswering",
)
HEAD_KERNEL = f"{SPAN_HEAD.name}.weight"


def check_config(folder: str, name: str) -> None:
    read_config(folder, name, SPAN_HEAD)


def check(backbone: str, name: str, options: QuestionSettings) -> ModelSummary:
    if not backbone:
        raise RegraftError("Question answering needs a pretrained model. Leave out --mode.")
    checkpoint = EncoderCheckpoint(backbone, name, head=SPAN_HEAD)
    length = choose_sizes(options, checkpoint.config).max_seq_length
    refuse_too_many_blocks(checkpoint.config, options.trainable_blocks)
    head = ", with its head for answering" if HEAD_KERNEL in checkpoint.weights() else ""
    casing = "uncased" if checkpoint.tokenizer.lower_case else "cased"
    return ModelSummary(f"({checkpoint.config.num_hidden_layers} layers, {casing}{head}) at {length} tokens")

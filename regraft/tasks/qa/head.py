"""The span head as checkpoints store it. This module needs no TensorFlow."""

from regraft.backbones.text.config import HeadSpec

SPAN_HEAD = HeadSpec(
    name="qa_outputs",
    units=2,
    tf1_prefix="cls/squad/output_",
    dropout_key="qa_dropout",
    class_suffix="ForQuestionAnswering",
)
HEAD_KERNEL = f"{SPAN_HEAD.name}.weight"

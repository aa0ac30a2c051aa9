"""The span head as checkpoints store it. This module needs no TensorFlow."""

from regraft.backbones.text.config import HeadSpec

SPAN_HEAD = HeadSpec("qa_outputs", 2, "cls/squad/output_", "qa_dropout", "ForQuestionAnswering")
HEAD_KERNEL = f"{SPAN_HEAD.name}.weight"

"""Makes a model folder, in the cache, of a checkpoint that somebody else trained for question answering."""

import tempfile

from regraft.backbones.text.families import FAMILIES
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.checkpoints import strip
from regraft.errors import RegraftError
from regraft.settings import CheckpointOptions
from regraft.tasks.qa import windows
from regraft.tasks.qa.backbone import HEAD_KERNEL, SPAN_HEAD
from regraft.tasks.qa.decoding import AnswerConfig
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tokens import encoders


def import_checkpoint(inspection: strip.Inspection, name: str, options: CheckpointOptions) -> str:
    """Returns the model folder for an inspected checkpoint. Messages call the checkpoint `name`."""
    if not any(family in inspection.plan.architecture for family in FAMILIES):
        return ""

    def write(folder: str) -> dict:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            strip.write(inspection, scratch, options)
            checkpoint = EncoderCheckpoint(scratch, name, head=SPAN_HEAD)
            weights = checkpoint.weights()
        if HEAD_KERNEL not in weights:
            raise RegraftError(
                f"{name} has no head for answering. Train one: regraft run DATA --model {name}"
            )
        checkpoint.write(weights, folder)
        sizes = windows.choose_sizes(QuestionSettings(), checkpoint.config)
        # Nothing says whether it was taught to abstain, so it does where it scores no answer highest.
        answering = AnswerConfig(sizes=sizes, null_score_diff_threshold=0.0)
        return {"labels": [], "network": answering.model_dump(), "measure": "F1"}

    return encoders.imported("qa", inspection.checkpoint, options, write)

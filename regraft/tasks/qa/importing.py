"""Makes a model folder, in the cache, of a checkpoint that somebody else trained for question answering."""

import tempfile
from pathlib import Path

from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.checkpoints import strip
from regraft.errors import RegraftError
from regraft.model_card import ModelCard, Provenance
from regraft.settings import CheckpointOptions, WindowOptions
from regraft.storage import cache, fingerprints
from regraft.tasks.qa import windows
from regraft.tasks.qa.decoding import AnswerConfig
from regraft.tasks.qa.head import HEAD_KERNEL, SPAN_HEAD


def import_checkpoint(inspection: strip.Inspection, name: str, options: CheckpointOptions) -> str:
    """Returns the model folder for an inspected checkpoint. Messages call the checkpoint `name`."""
    source = inspection.checkpoint

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            strip.write(inspection, scratch, options)
            checkpoint = EncoderCheckpoint(scratch, name, head=SPAN_HEAD)
            weights = checkpoint.weights()
        if HEAD_KERNEL not in weights:
            raise RegraftError(
                f"{name} has no head for answering. Train one: regraft run DATA --model {name}"
            )
        checkpoint.write(weights, str(folder))
        # Nothing says whether it was taught to abstain, so it does where it scores no answer highest.
        sizes = windows.choose_sizes(WindowOptions(), checkpoint.config)
        answering = AnswerConfig(sizes=sizes, null_score_diff_threshold=0.0)
        ModelCard(
            task="qa",
            labels=[],
            network=answering.model_dump(),
            made_from=Provenance(
                data_fingerprint="",
                checkpoint=source.reference,
                checkpoint_fingerprint=source.fingerprint,
                seed=0,
                settings={},
            ),
            history=[],
            best_epoch=0,
            measure="F1",
        ).write(str(folder))

    key = source.reference, source.fingerprint, options.model_dump(), fingerprints.of_code()
    return cache.get_or_create(cache.path_for("models-1", *key), fill)

"""Makes a model folder, in the cache, of a checkpoint that somebody else trained for question answering."""

import tempfile
from pathlib import Path

from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.checkpoints import strip
from regraft.errors import RegraftError
from regraft.model_card import ModelCard, Provenance
from regraft.settings import CheckpointOptions, WindowOptions
from regraft.storage import cache
from regraft.tasks.qa import windows
from regraft.tasks.qa.decoding import Answering
from regraft.tasks.qa.head import HEAD_KERNEL, SPAN_HEAD


def import_checkpoint(inspection: strip.Inspection, typed: str, options: CheckpointOptions) -> str:
    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            strip.write(inspection, scratch, options)
            checkpoint = EncoderCheckpoint(scratch, typed, head=SPAN_HEAD)
            weights = checkpoint.weights()
        if HEAD_KERNEL not in weights:
            raise RegraftError(
                f"{typed} has no head for answering. Train one: regraft run DATA --model {typed}"
            )
        checkpoint.write(weights, str(folder))
        ModelCard(
            task="qa",
            labels=[],
            network=Answering(sizes=windows.sizes(WindowOptions(), checkpoint.architecture)).model_dump(),
            made_from=Provenance(
                data_fingerprint="",
                checkpoint=found.reference,
                checkpoint_fingerprint=found.fingerprint,
                seed=0,
                settings={},
            ),
            history=[],
            best_epoch=0,
            measure="F1",
        ).write(str(folder))

    found = inspection.checkpoint
    return cache.filled(
        cache.place("models-1", found.reference, found.fingerprint, options.model_dump()), fill
    )

"""Checks, opens and imports the encoder of a task that reads text."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from regraft import storage
from regraft.backbones.text import wordpiece
from regraft.backbones.text.config import BERT_CONFIG, EncoderConfig
from regraft.backbones.text.tokenizer import CONFIG, SAVED
from regraft.checkpoints import hub, locate
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.checkpoints.types import Checkpoint
from regraft.errors import DamagedError, RegraftError, describe
from regraft.model_card import ModelCard, Provenance
from regraft.records.manifest import Manifest
from regraft.settings import CheckpointOptions
from regraft.storage import cache, fingerprints

_SHOWN_CHARACTERS = 400


def download_vocabulary(model: str) -> str:
    """Returns a folder with a model from the Hub, without its weights."""
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    return hub.download(model, None, [locate.CONFIG, wordpiece.VOCAB, SAVED, CONFIG])


def refuse_too_many_blocks(config: EncoderConfig, trainable_blocks: int | None) -> None:
    if (trainable_blocks or 0) > config.num_hidden_layers:
        raise RegraftError(
            f"This model has {config.num_hidden_layers} blocks. Give --trainable-blocks at most that."
        )


@contextlib.contextmanager
def reading_model_folder() -> Iterator[None]:
    """Turns a failure to read a model's own files into DamagedError, on which a registry acts."""
    try:
        yield
    except (RegraftError, FileNotFoundError) as error:
        raise DamagedError(describe(error)) from error


def imported(task: str, source: Checkpoint, options: CheckpointOptions, write: Callable[[str], dict]) -> str:
    """Returns a model folder, in the cache, for a checkpoint that was trained elsewhere.

    Args:
        task: The name of the task that it does.
        source: The checkpoint.
        options: Those with which it is read.
        write: Writes the network into a folder. Returns the card's `labels`, `network` and `measure`.
    """

    def fill(folder: Path) -> None:
        fields = write(str(folder))
        made_from = Provenance(
            data_fingerprint="",
            checkpoint=source.reference,
            checkpoint_fingerprint=source.fingerprint,
            seed=0,
            settings={},
            source_ids={label: number for number, label in enumerate(fields["labels"])},
        )
        ModelCard.create(task=task, made_from=made_from, history=[], best_epoch=0, **fields).write(
            str(folder)
        )

    key = task, source.reference, source.fingerprint, options.model_dump(), fingerprints.of_code()
    return cache.get_or_create(cache.path_for("models-1", *key), fill)


def provenance(start: str, manifest: Manifest, training: dict[str, Any]) -> Provenance:
    """Records what made a model that was trained from a backbone or an earlier model, with these settings."""
    if StrippedCheckpoint.is_in(start):
        backbone = StrippedCheckpoint.read(start)
        source = backbone.source
        fingerprint = backbone.fingerprint
        settings = backbone.settings()
    else:
        earlier = ModelCard.read(start).made_from
        source = earlier.checkpoint
        fingerprint = earlier.checkpoint_fingerprint
        settings = {}
    return Provenance(
        data_fingerprint=manifest.fingerprint,
        checkpoint=source,
        checkpoint_fingerprint=fingerprint,
        seed=training["seed"],
        settings={"preprocess": manifest.settings, **settings, "fine_tune": training},
        reading=manifest.reading,
    ).with_versions()


def gather(source: str, options: CheckpointOptions, folder: str) -> None:
    """Fills a folder with the files that the options name, and links to the checkpoint's others."""
    for file, path in ((wordpiece.VOCAB, options.vocab_file), (BERT_CONFIG, options.bert_config_file)):
        if path:
            storage.write_bytes(f"{folder}/{file}", storage.read_bytes(storage.resolve(path)))
    for file in set(os.listdir(source)) - set(os.listdir(folder)):
        os.symlink(os.path.abspath(f"{source}/{file}"), f"{folder}/{file}")


def excerpt(text: str) -> str:
    """Shortens a text for a report."""
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"

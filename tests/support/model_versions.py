"""Puts a trained model into a registry, with no training and no gate."""

import shutil
import tempfile

from regraft import registry, storage
from regraft.model_card import ModelCard
from regraft.registry.entries import Entry, Inputs, Version
from regraft.storage import fingerprints


def add_version(model, address, rename=str):
    """Adds the model as the current version, with each label renamed. Returns the version's folder."""
    (models := registry.named(str(address))).prepare()
    card = ModelCard.read(model)
    card = card.model_copy(update={"labels": list(map(rename, card.labels))})
    inputs = Inputs(data="", checkpoint="", settings={}, code="")
    version = Version(task=card.task, labels=card.labels, rows=0, summary="", inputs=inputs, image="")
    folder = models.folder_of((version := models.reserve(version)).number)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(model, scratch, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        card.write(scratch)
        storage.copy_folder(scratch, f"{folder}/model")
        checksums = {
            f"model/{name}": fingerprints.of_file(f"{scratch}/{name}") for name in storage.names_in(scratch)
        }
    fields = {"version": version, "current": version.number, "checksums": checksums}
    models.record(lambda history: Entry(outcome="promoted", reasons=[], by="test", **fields))
    return folder

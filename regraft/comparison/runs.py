"""Opens what is compared: a model and, if it lies in a run's folder, that run's records."""

import contextlib
from dataclasses import dataclass
from typing import Any

from regraft import storage
from regraft.errors import DamagedError, RegraftError
from regraft.evaluation.metrics import RecordsAddress
from regraft.inference.load import model_folder
from regraft.model_card import REFUSED_MODEL, Lineage, ModelCard
from regraft.records.manifest import Manifest
from regraft.storage import outputs
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.settings import TaskSettings


@dataclass(frozen=True)
class Run:
    name: str  # as the user gave it
    model: str  # a local folder
    card: ModelCard
    lineage: Lineage
    folder: str  # the run's; empty for a bare model

    def cache(self) -> FeatureCache:
        """Returns the run's frozen features, which are only read."""
        return FeatureCache(self.folder and f"{outputs.local_dir(self.folder)}/work", 1, read_only=True)

    def records(self) -> str:
        """Returns the folder of the records that the model was trained on."""
        if not self.folder:
            raise RegraftError(
                f"{self.name} is a model, and not a run's folder, so it has no data. Give --data."
            )
        for folder in self._record_folders():
            with contextlib.suppress(DamagedError):
                if Manifest.read(folder).fingerprint == self.card.made_from.data_fingerprint:
                    return folder
        raise RegraftError(
            f"The records of {self.name} were not found: its work folder is gone.\n"
            "Give its data, to be split as it was then: --data DATA --on-split validation"
        )

    def _record_folders(self) -> list[str]:
        folders = [RecordsAddress.read(self.folder).address] if RecordsAddress.is_in(self.folder) else []
        # Where kfp puts the steps' outputs: on this machine, and in a cloud.
        for steps in (f"{outputs.local_dir(self.folder)}/work/steps", f"{self.folder}/steps"):
            names = (entry.name for entry in storage.walk(steps)) if storage.is_folder(steps) else ()
            suffix = f"/{Manifest.FILE}"
            folders += [f"{steps}/{name.removesuffix(suffix)}" for name in names if name.endswith(suffix)]
        return folders

    def settings(self) -> dict[str, Any]:
        """Returns what made the model, with the defaults that were filled in."""
        made_from = self.card.made_from
        tuned = "fine-tune" if "fine_tune" in made_from.settings else "features"
        settings = {
            "model": made_from.checkpoint or "none",
            "mode": tuned if made_from.checkpoint else "scratch",
            "measure": self.card.measure,
            "seed": made_from.seed,
            "image_size": self.card.network.get("preprocessing", {}).get("size"),
        }
        for step in made_from.settings.values():
            settings |= step
        fingerprints = {
            "data": made_from.data_fingerprint,
            "checkpoint": made_from.checkpoint_fingerprint,
            "code": made_from.code_fingerprint,
        }
        return settings | {f"{name} fingerprint": value[:12] or None for name, value in fingerprints.items()}


def open_run(name: str, options: TaskSettings) -> Run:
    """Opens a run's folder, or anything else that regraft predict takes."""
    folder = "" if name.startswith(("hf://", "vertex://")) else storage.resolve(name)
    # A run is compared by what it trained. Beside a refused model, model/ is an earlier run's.
    is_refused = folder and ModelCard.is_in(f"{folder}/{REFUSED_MODEL}")
    model = model_folder(f"{folder}/{REFUSED_MODEL}" if is_refused else name, options)
    is_run = is_refused or (folder and ModelCard.is_in(f"{folder}/model"))
    return Run(name, model, ModelCard.read(model), Lineage.of_model(model), folder if is_run else "")

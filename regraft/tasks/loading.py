"""Loads a task's parts when they are first used, and hands each only the task's own settings."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from regraft import progress
from regraft.errors import RegraftError
from regraft.library_logs import import_tensorflow
from regraft.settings.base import Options
from regraft.tasks.base import Model, Predictor, TaskSpec
from regraft.tasks.exportable import Arrays, Exportable

if TYPE_CHECKING:
    from regraft.data.accounting import Account
    from regraft.data.listing import Listing
    from regraft.data.preprocess import Examples
    from regraft.evaluation.measures import Measure
    from regraft.model_card import ModelCard
    from regraft.objectives.base import Labelled, Objective
    from regraft.records.manifest import Manifest
    from regraft.tasks import base
    from regraft.tasks.inputs import InputReader
    from regraft.training.protocol import Devices, Job, Start


@dataclass(frozen=True, kw_only=True)
class Task(TaskSpec):
    """A task as shared code meets it. Its imports are late, so that each step loads only what it runs."""

    name: str
    package: str

    def _part(self, name: str) -> Any:
        if name in ("model", "export", "importing"):  # which users' own processes load
            import_tensorflow()
        return importlib.import_module(f"{self.package}.{name}")

    def _optional_part(self, name: str) -> Any:
        return self._part(name) if importlib.util.find_spec(f"{self.package}.{name}") else None

    def _class_in(self, part: str, base: type) -> Any:
        module = self._part(part)
        defined = (item for _, item in inspect.getmembers(module, inspect.isclass) if issubclass(item, base))
        classes = [item for item in defined if item.__module__ == module.__name__]
        if len(classes) != 1:
            raise TypeError(f"{module.__name__} must define one subclass of {base.__name__}.")
        return classes[0]

    @property
    def sources(self) -> base.Sources:
        return self._part("data.sources")

    @property
    def examples(self) -> type[Examples]:
        from regraft.data.preprocess import Examples

        return self._class_in("data.examples", Examples)

    @property
    def backbone(self) -> base.Backbones:
        return self._part("backbone")

    @property
    def inputs(self) -> InputReader:
        return self._part("inputs")

    @property
    def objectives(self) -> base.Objectives:
        return self._optional_part("objective") or importlib.import_module("regraft.objectives")

    @property
    def features(self) -> base.FrozenFeatures:
        if not self.frozen_features:
            raise RegraftError(f"The records are for {self.title}, which has no frozen features.")
        return self._part("features")

    @property
    def importing(self) -> base.Importing:
        return self._part("importing")

    @property
    def report(self) -> base.Report | None:
        return self._optional_part("report")

    @property
    def resources(self) -> base.Resources | None:
        return self._optional_part("resources")

    def objective_for(self, labelled: Labelled) -> Objective:
        return self.objectives.objective_for(labelled)

    def refuse_to_explain(self) -> None:
        if not self.explains:
            raise RegraftError(
                f"--explain is for classifiers, and this model is for {self.title}. Leave it out."
            )

    def measure(self, name: str, labelled: Labelled | None = None) -> Measure:
        """Returns the measure that a user names. Without data, it may be that of any of its objectives."""
        from regraft.evaluation.measures import named

        objectives = [self.objective_for(labelled)] if labelled else self.objectives.OBJECTIVES
        return named(name, [measure for objective in objectives for measure in objective.measures])

    def list_data(self, data: str, validation_data: str, test_data: str, options: Options) -> Listing:
        """Lists the files of the data sets, and says how each is read."""
        from regraft.data.sources import lister

        paths = data, validation_data, test_data
        listing = lister.list_data(self.name, self.sources.list_path, *paths, options.only(self.settings))
        for source in listing.sources:
            progress.note(f"Reading {source.location} as {source.about}")
        return listing

    def refuse_unfit(self, listing: Listing, options: Options) -> None:
        """Raises if a quick look shows that the data is misread, or cannot be trained on."""
        from regraft.data import doubts

        settings = options.only(self.settings)
        doubts.refuse(listing.doubts(), settings)
        self.sources.refuse_unfit(listing, settings)

    def _for_records(self, options: Options, cross_validate: bool) -> Any:
        """Returns its own settings, with `split` as percentages unless a head may be cross-validated."""
        settings = options.only(self.settings)
        if cross_validate and self.frozen_features:
            return settings
        return settings.model_copy(update={"split": settings.percentages})

    def account_for(
        self,
        listing: Listing,
        scratch: str,
        options: Options,
        backbone: str = "",
        cross_validate: bool = False,
    ) -> Account:
        """Reads every row and decides what becomes of it, as `preprocess` would, but writes nothing."""
        from regraft.data.preprocess import Workspace

        settings = self._for_records(options, cross_validate)
        return self.examples(listing, settings, Workspace(scratch, backbone)).read()

    def preprocess(
        self,
        listing: Listing,
        out: str,
        options: Options,
        for_training: bool = False,
        rejects_dir: str = "",
        backbone: str = "",
        cross_validate: bool = False,
    ) -> Manifest:
        """Writes the records.

        `for_training` refuses data that cannot give a model and an honest score. `cross_validate` marks small
        data without a split of the user's, so that a head is cross-validated on it.
        """
        from regraft.data.preprocess import preprocess

        if self.needs_backbone and not backbone:
            raise RegraftError(
                f"For {self.title}, preprocess needs a model's vocabulary. Give it a backbone."
            )
        settings = self._for_records(options, cross_validate)

        def refuse_untrainable(account: Account) -> None:
            self.objective_for(account).refuse_untrainable(account, settings)

        refuse = refuse_untrainable if for_training else None
        return preprocess(self.examples, listing, out, settings, backbone, refuse, rejects_dir)

    def job(self, records: str, start: Start, options: Options, devices: Devices, work: str) -> Job:
        """Builds the network and its batches, for the training loop."""
        from regraft.training.protocol import Job

        return self._class_in("train", Job)(records, start, options.only(self.settings), devices, work)

    def load(self, folder: str, options: Options) -> Model:
        """Opens a model folder."""
        return self._class_in("model", Model)(folder, options.only(self.settings))

    def runtime(self, folder: str, card: ModelCard, run: Callable[[Arrays], Arrays]) -> Predictor:
        """Opens the folder of an export, given what runs its file."""
        from regraft.tasks.runtime import Runtime

        if not self._optional_part("runtime"):
            raise RegraftError(f"An export for {self.title} cannot be served. Serve the model itself.")
        return self._class_in("runtime", Runtime)(folder, card, run)

    def exportable(self, folder: str, options: Options) -> Exportable:
        """Opens a model folder for regraft export."""
        if not self._optional_part("export"):
            raise RegraftError(f"A model for {self.title} cannot be exported.")
        return self._class_in("export", Exportable)(folder, options.only(self.settings))

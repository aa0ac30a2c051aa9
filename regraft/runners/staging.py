"""Plans the copies in a bucket of the local files and the Hub model that settings name."""

import os
import socket
from collections.abc import Mapping

from regraft import progress, storage
from regraft.checkpoints import hub, locate
from regraft.data import label_names
from regraft.errors import Problems, RegraftError, join_first
from regraft.inference.load import model_folder
from regraft.registry.entries import STAGED
from regraft.runners.mirror import Uploads
from regraft.runners.plans import plan_for
from regraft.runners.preflight import is_local
from regraft.settings.base import Trait
from regraft.storage import cache, fingerprints, urls
from regraft.tasks import task_named
from regraft.tasks.settings import Settings


def plan(settings: Settings, fetch_model: bool) -> tuple[Settings, Uploads]:
    """Returns the settings with staged paths, and the uploads. Nothing is written to the bucket.

    Without `fetch_model`, a model on the Hub is left there.
    """
    staging = _Staging(settings)
    problems = Problems()
    with problems.collect():
        staging.add_data()
    with problems.collect():
        if plan_for(settings).trained_model:
            staging.add_trained_model()
        else:
            staging.add_model(fetch_model and not problems.messages)
    problems.raise_any()
    return settings.model_copy(update=staging.changes), staging.uploads


class _Staging:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._run = plan_for(settings)
        self._root = f"{settings.cloud.bucket}/{STAGED}"
        self.changes: dict[str, object] = {}
        self.uploads: Uploads = {}

    def _add(self, path: str, files: Mapping[str, str | bytes], name: str = "") -> str:
        folder = f"{self._root}/{name or fingerprints.of_values(socket.gethostname(), path)[:16]}"
        self.uploads[folder] = dict(files)
        return folder

    def _add_file(self, path: str) -> str:
        name = os.path.basename(file := cache.local_file(path))
        return f"{self._add(path, {name: file})}/{name}"

    def add_data(self) -> None:
        settings = self._settings
        paths = {name: storage.resolve(path) for name, path in settings.data_paths().items()}
        self.changes["task"] = settings.task or (
            None if storage.is_remote(paths["data"]) else self._run.task()
        )
        sources = [*paths.values(), *settings.data_folders()]
        if local := [path for path in sources if is_local(path, settings)]:
            if mounted := [path for path in sources if path not in local and not storage.is_remote(path)]:
                raise RegraftError(
                    f"{join_first(mounted)} is on a volume of the cluster, but {join_first(local)} is on "
                    "this machine. Keep all the data in one of the two places."
                )
            self._add_listed(paths)
        if "data" in self.changes and not settings.origin:
            # kfp reads {{ as a placeholder.
            self.changes["origin"] = f"{socket.gethostname()}:{paths['data']}".replace("{{", "{")
        for name in settings.names_with(Trait.FILE):
            path = os.path.expanduser(getattr(settings, name) or "")
            if urls.has_secret(path) or (os.path.isfile(path) and is_local(path, settings)):
                self.changes[name] = self._add_file(storage.resolve(path))

    def _add_listed(self, paths: dict[str, str]) -> None:
        settings = self._settings
        changes = self.changes
        listing = self._run.listing()
        self._run.refuse_unfit_data(listing)
        task = task_named(listing.task)
        resources = task.resources
        side_files = resources.side_files if resources else label_names.files_beside
        for index, (name, path) in enumerate(paths.items()):
            source = listing.sources[index]
            if resources and (
                portable := resources.portable_list(listing, index, settings.only(task.settings))
            ):
                changes[name] = f"{self._add(path, portable.files)}/list.jsonl"
                changes |= portable.settings
                for warning in source.warnings:  # the steps will see only the rewritten list
                    progress.note(f"Warning: {warning}")
            elif urls.has_secret(path):
                changes[name] = self._add_file(path)
            elif os.path.isfile(path):
                # With any labels file that was found beside it.
                beside = side_files(source.folder) if source.names and not source.archive else []
                files = {file: f"{source.folder}/{file}" for file in beside} | {os.path.basename(path): path}
                changes[name] = f"{self._add(path, files)}/{os.path.basename(path)}"
            elif os.path.isdir(path):
                names = [entry.name for entry in storage.walk(path)]
                changes[name] = self._add(path, {file: f"{path}/{file}" for file in names})
            elif not storage.is_remote(path):  # a pattern, with any labels file beside its matches
                listed = (file.location(source.folder) for file in listing.files if file.source == index)
                names = [os.path.relpath(file, source.folder) for file in listed]
                names += side_files(source.folder)
                changes[name] = self._add(path, {file: f"{source.folder}/{file}" for file in names})

    def add_trained_model(self) -> None:
        """A model that the steps can reach stays where it is, so that each run asks a registry anew."""
        if self._run.model_is_unseen():
            return
        settings = self._settings
        model = self._run.find_trained_model()
        if locate.is_on_hub(model.name) or is_local(model.name, settings):
            copy = model_folder(model.folder, settings)
            files = {name: f"{copy}/{name}" for name in model.files()}
            self.changes["model"] = self._add(model.folder, files)

    def add_model(self, fetch: bool) -> None:
        settings = self._settings
        parameters = settings.parameters(str(self.changes.get("task") or self._run.task()))
        model = parameters["model"]
        on_hub = locate.is_on_hub(model)
        is_here = locate.is_on_disk(model) and is_local(model, settings)
        if settings.mode == "scratch" or not (fetch if on_hub or urls.has_secret(model) else is_here):
            return
        task = self.changes.get("task")  # unknown for remote data, until a step has looked at it
        check = (
            task_named(str(task)).backbone.check_config if task and not settings.bert_config_file else None
        )
        try:
            checkpoint = locate.locate(model, check)
        except hub.HubUnreachableError:
            progress.note(
                f"Warning: the Hugging Face Hub cannot be reached from here, so the steps must download "
                f"{model} themselves. If they cannot, give --model a downloaded copy."
            )
            return
        folder = locate.folder_of(checkpoint)
        names = locate.side_files(folder, os.path.basename(checkpoint.path))
        files = {os.path.basename(path): path for path in checkpoint.files}
        files |= {name: f"{folder}/{name}" for name in names if os.path.isfile(f"{folder}/{name}")}
        # By its name and commit, which the model's card then shows.
        name = f"hub/{checkpoint.reference}"
        if not on_hub:  # the folder's name may say which prompt the model takes
            place = fingerprints.of_values(socket.gethostname(), checkpoint.reference)[:16]
            name = f"{place}/{os.path.basename(folder)}"
        staged = self._add(checkpoint.reference, files, name)
        # The copy of a default model is still not one that the user named.
        if search := parameters.get("search"):
            self.changes["search"] = search
        self.changes["model"] = staged + checkpoint.path.removeprefix(folder)

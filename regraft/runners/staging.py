"""Copies the local files that settings name to a bucket, where a cloud's steps can read them."""

import base64
import hashlib
import json
import os
import socket
from collections.abc import Mapping

from regraft import progress, storage
from regraft.checkpoints import locate
from regraft.data.listing import Listing
from regraft.parallel import ordered_map
from regraft.runners.compile import task_of
from regraft.settings import Settings
from regraft.settings.base import Trait
from regraft.storage import fingerprints
from regraft.tasks import list_data, task_named

# For each folder in the bucket: the local file, or the content, of each name in it.
Uploads = dict[str, dict[str, str | bytes]]


def plan(settings: Settings, bucket: str) -> tuple[Settings, Uploads]:
    """The settings as they will be once the uploads are made. Nothing remote is asked for or written."""
    uploads: Uploads = {}

    def staged(path: str, files: Mapping[str, str | bytes]) -> str:
        folder = f"{bucket}/regraft/staged/{fingerprints.of_values(socket.gethostname(), path)[:16]}"
        uploads[folder] = dict(files)
        return folder

    def one_file(path: str) -> str:
        return f"{staged(path, {os.path.basename(path): path})}/{os.path.basename(path)}"

    typed = {name: storage.resolve(path) for name, path in settings.data_paths().items()}
    task_name = settings.task or (None if storage.is_remote(typed["data"]) else task_of(settings))
    changes: dict[str, object] = {"task": task_name}
    if not all(map(storage.is_remote, typed.values())) or not storage.is_remote(settings.base_dir or "gs://"):
        listing = list_data(task_of(settings), settings.data, settings)
        task = task_named(listing.task)
        task.check_data(listing)
        for index, (name, path) in enumerate(typed.items()):
            source = listing.sources[index]
            if any(file.line for file in listing.files if file.source == index):
                changes[name] = f"{staged(path, _rewritten(listing, index))}/list.jsonl"
                changes |= dict.fromkeys(settings.names_with(Trait.LIST))
            elif os.path.isfile(path):
                changes[name] = one_file(path)
            elif os.path.isdir(path):
                names = [entry.name for entry in storage.walk(path)]
                changes[name] = staged(path, {file: f"{path}/{file}" for file in names})
            elif not storage.is_remote(path):  # a pattern of records, with any labels file beside them
                names = [file.name for file in listing.files if file.source == index]
                names += task.side_files(source.folder)
                changes[name] = staged(path, {file: f"{source.folder}/{file}" for file in names})
    for name in settings.names_with(Trait.FILE):
        if (path := getattr(settings, name)) and os.path.isfile(path := os.path.expanduser(path)):
            changes[name] = one_file(os.path.abspath(path))
    if settings.model and settings.mode != "scratch" and locate.is_on_disk(settings.model):
        found = locate.locate(settings.model)
        home = locate.folder_of(found)
        beside = [f"{home}/{name}" for name in locate.side_files(os.path.basename(found.path))]
        files = {os.path.basename(path): path for path in (*found.files, *filter(os.path.isfile, beside))}
        changes["model"] = staged(found.reference, files) + found.path.removeprefix(home)
    return settings.model_copy(update=changes), uploads


def _rewritten(listing: Listing, index: int) -> dict[str, str | bytes]:
    """A list's local images, and the list again with paths that hold in the bucket."""
    base = listing.sources[index].base()
    files: dict[str, str | bytes] = {}
    rows = []
    for file in (file for file in listing.files if file.source == index):
        image = path = file.location(base)
        if not storage.is_remote(path):
            relative = os.path.relpath(path, base)
            image = f"outside{os.path.normpath(path)}" if relative.startswith("..") else relative
            files |= {} if file.problem else {image: path}
        # A row that is unusable here stays a row, to be rejected and counted there.
        label = "" if file.problem and not file.problem.startswith("was not found") else file.label
        rows.append(json.dumps({"image": image, "label": label, "split": file.split, "group": file.group}))
    return files | {"list.jsonl": "\n".join(rows).encode() + b"\n"}


def upload(uploads: Uploads) -> None:
    """Sends only what has changed, and removes the copies of files that are gone."""

    def send(item: tuple[str, str | bytes, str]) -> bool:
        path, content, version = item
        try:
            changed = _md5(content) != version
            if changed and isinstance(content, bytes):
                storage.write_bytes(path, content)
            elif changed and isinstance(content, str):
                storage.copy(content, path)
        except FileNotFoundError:
            if isinstance(content, bytes) or os.path.exists(content):
                raise
            storage.write_bytes(path, b"")  # a broken link is a row too
            changed = True
        progress.advance()
        return changed

    for folder, files in uploads.items():
        there = {entry.name: entry.version for entry in storage.walk(folder)}
        items = [(f"{folder}/{name}", content, there.get(name, "")) for name, content in files.items()]
        with progress.meter("Staging files", len(items)):
            sent = sum(ordered_map(send, items, storage.CONNECTIONS))
        stale = [f"{folder}/{name}" for name in there.keys() - files.keys()]
        storage.map_files(storage.remove, stale, folder)
        progress.note(f"Staged {len(items):,} files in {folder} ({sent:,} sent)")


def _md5(content: str | bytes) -> str:
    """As Cloud Storage states it."""
    digest = hashlib.md5(content if isinstance(content, bytes) else b"", usedforsecurity=False)
    if isinstance(content, str):
        with open(content, "rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return base64.b64encode(digest.digest()).decode()

"""A Vertex AI model as a registry: a folder in a bucket, whose versions and `default` alias it mirrors."""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

from google.api_core import exceptions
from google.cloud import aiplatform_v1

from regraft import progress, storage, vertex_client
from regraft.errors import DamagedError, RegraftError, describe
from regraft.registry import integrity, log
from regraft.registry.entries import Entry, MetricsConverter
from regraft.registry.folder import Registry
from regraft.registry.history import History
from regraft.settings.cloud import Cloud

_ARTIFACT = re.compile(r"(gs://.+)/versions/(\d+)/model/?")
_SCHEMAS = "gs://google-cloud-aiplatform/schema/modelevaluation"
_UPLOAD_SECONDS = 3600


class VertexRegistry(Registry):
    def __init__(self, model: str, cloud: Cloud, vertex_metrics: MetricsConverter | None = None) -> None:
        self._vertex_metrics = vertex_metrics
        self._cloud = cloud
        self._id = model
        self._client = vertex_client.connect("Model", cloud)
        self.name = f"{vertex_client.location(cloud)}/models/{model}"
        if uploaded := self._list_versions():
            matches = (_ARTIFACT.fullmatch(version.artifact_uri) for version in uploaded)
            if not (match := next(filter(None, matches), None)):
                raise RegraftError(f"Regraft did not make the model {self.name}. Give --registry a new name.")
            self.folder = match[1]
        elif cloud.bucket:
            self.folder = f"{cloud.bucket}/regraft/registries/{cloud.project}/{cloud.region}/{model}"
        else:
            raise RegraftError(
                f"Vertex AI has no model {self.name}.\n"
                "Check the name. Until a version is promoted, its bucket must be given too (--bucket)."
            )

    def _list_versions(self) -> list[Any]:
        with vertex_client.translate_errors(self._cloud), contextlib.suppress(exceptions.NotFound):
            return list(self._client.list_model_versions(name=self.name, **vertex_client.retry_options()))
        return []

    def _number(self, version: Any) -> int | None:
        match = _ARTIFACT.fullmatch(version.artifact_uri)
        return int(match[2]) if match and match[1] == self.folder else None

    def _sync_marker(self, history: History) -> str:
        """Returns the file that is written once Vertex AI agrees with the log up to its last entry."""
        return f"{self.folder}/mirrored/{history.length:08}"

    def _alias_change(self, history: History) -> Entry | None:
        """Returns a log entry if the default alias was moved outside Regraft since the last one."""
        if not history.number or not storage.is_file(self._sync_marker(history)):
            return None
        default = next((item for item in self._list_versions() if "default" in item.version_aliases), None)
        if not default or (number := self._number(default)) == history.number:
            return None
        if Registry.history(self).length > history.length:  # a run that has written since explains it too
            return None
        if number not in history.versions:
            raise RegraftError(
                f"The default alias of {self.name} is on version {default.version_id}, which Regraft did not "
                "make, so no model can be judged against it.\nMove the alias back, or use another registry."
            )
        reason = f"The default alias was moved to version {number} outside Regraft."
        return Entry(outcome="overridden", reasons=[reason], by="Vertex AI", current=number)

    def history(self) -> History:
        history = super().history()
        change = self._alias_change(history)
        if not change:
            return history
        return History([*history.entries, change], history.length, history.damaged, history.lost)

    def record(self, decide: Callable[[History], Entry]) -> Entry:
        self._serving_image()
        while change := self._alias_change(history := super().history()):
            log.append(self.folder, history, change)
        entry = super().record(decide)
        self._sync()
        return entry

    def prepare(self) -> None:
        """Creates the registry, and finishes any sync that a killed run left undone."""
        self._serving_image()
        super().prepare()
        self._sync()

    def _serving_image(self) -> str:
        uploaded = [] if self._cloud.image else self._list_versions()
        if not (image := uploaded[-1].container_spec.image_uri if uploaded else self._cloud.image):
            raise RegraftError("A Vertex AI model needs an image to serve it. Give --image.")
        return image

    def _sync(self) -> None:
        """Uploads versions and moves the alias, once one is current: the first upload takes the alias."""
        length = 0
        while (history := super().history()).length > length and history.number:
            if not length and storage.is_file(self._sync_marker(history)):
                return
            length = history.length
            versions = reversed(self._list_versions())
            names = {self._number(version): f"{self.name}@{version.version_id}" for version in versions}
            with vertex_client.translate_errors(self._cloud):
                if history.number not in names:
                    names[history.number] = self._upload(history, history.number, first=not names)
                self._client.merge_version_aliases(
                    name=names[history.number], version_aliases=["default"], **vertex_client.retry_options()
                )
            # After another run's entry, that run's alias may just have been undone; the next round mends it.
            if super().history().length == length:
                storage.write_bytes(self._sync_marker(history), b"")
            for number in history.versions:
                self._complete(history, number, names.get(number, ""))

    def _complete(self, history: History, number: int, uploaded: str) -> None:
        """Uploads a version and its evaluation. A failure only warns, so that it cannot block a rollback."""
        try:
            with vertex_client.translate_errors(self._cloud):
                if uploaded or integrity.has_model(self.folder_of(number)):
                    self._import_evaluation(number, uploaded or self._upload(history, number, first=False))
        except (vertex_client.VertexError, DamagedError, FileNotFoundError, ValueError, KeyError) as error:
            progress.note(f"Warning: version {number} is not complete on Vertex AI. {describe(error)}")

    def _upload(self, history: History, number: int, first: bool) -> str:
        self.sound_model(history, number)
        entry = history.added[number]
        image = self._serving_image()
        model = aiplatform_v1.Model(
            display_name=self._id,
            artifact_uri=f"{self.folder_of(number)}/model",
            container_spec={"image_uri": image, "predict_route": "/predict", "health_route": "/health"},
            version_aliases=[f"v{number}"],
            version_description=f"{entry.outcome}: {' '.join(entry.reasons)}"[:1000],
            encryption_spec=self._cloud.encryption_key and {"kms_key_name": self._cloud.encryption_key},
        )
        request = {"parent": vertex_client.location(self._cloud), "model": model}
        request |= {"model_id": self._id} if first else {"parent_model": self.name}
        try:
            response = self._client.upload_model(request, timeout=120).result(_UPLOAD_SECONDS)
        except exceptions.Conflict:  # another run made the model a moment ago
            if not first:
                raise
            return self._upload(history, number, first=False)
        return f"{self.name}@{response.model_version_id}"

    def _import_evaluation(self, number: int, version: str) -> None:
        marker = f"{self.folder}/mirrored/evaluation-{version.rpartition('@')[2]}-{number}"
        if not self._vertex_metrics or storage.is_file(marker):
            return
        metrics = json.loads(storage.read_bytes(f"{self.folder_of(number)}/metrics.json"))
        if not metrics.get("examples", True) or not (converted := self._vertex_metrics(metrics)):
            return
        schema, values = converted
        uri = f"{_SCHEMAS}/{schema}_metrics_1.0.0.yaml"
        evaluation = aiplatform_v1.ModelEvaluation(
            display_name=metrics["summary"][:128], metrics_schema_uri=uri
        )
        evaluation.metrics = values
        self._client.import_model_evaluation(parent=version, model_evaluation=evaluation, timeout=120)
        storage.write_bytes(marker, b"")

"""Model versions, and which of them is current: in a folder, or in Vertex AI's Model Registry."""

import os
import re

from regraft import storage
from regraft.errors import DamagedError, RegraftError
from regraft.registry import addresses, integrity
from regraft.registry.entries import MetricsConverter
from regraft.registry.folder import Registry, is_registry
from regraft.settings.cloud import Cloud

__all__ = ["Registry", "current_model", "existing", "named"]

_IN_VERSION = re.compile(r"(.+)/versions/(\d+)(/model(/[^/]+)?)?")


def named(
    address: str, cloud: Cloud | None = None, vertex_metrics: MetricsConverter | None = None
) -> Registry:
    """Opens the registry at a path or a Vertex AI model's name. It need not exist yet.

    A caller that writes to it gives `vertex_metrics`, with which Vertex AI gets each version's evaluation.
    """
    if not addresses.is_vertex(address):
        return Registry(storage.resolve(address))
    from regraft.registry.vertex import VertexRegistry

    return VertexRegistry(*addresses.parse(address, cloud), vertex_metrics)


def existing(
    address: str, cloud: Cloud | None = None, vertex_metrics: MetricsConverter | None = None
) -> Registry:
    """Opens a registry, and fails unless it exists."""
    if not (registry := named(address, cloud, vertex_metrics)).exists():
        raise RegraftError(f"{address} is not a registry. Name what was given to regraft run --registry.")
    return registry


def current_model(name: str) -> str:
    """Returns the folder of a registry's current model, or "" for anything that is not a registry.

    It fails if that model is damaged, as it does for the path of any version's model.
    """
    if addresses.is_vertex(name):
        return existing(name).current_model()
    if name.startswith("hf://"):
        return ""
    if is_registry(path := storage.resolve(name)):
        return existing(name).current_model()
    path = path if storage.is_remote(path) else os.path.realpath(path)
    if (inside := _IN_VERSION.fullmatch(path)) and is_registry(inside[1]):
        registry = Registry(inside[1])
        if (number := int(inside[2])) in (history := registry.history()).versions:
            try:
                registry.sound_model(history, number)
            except DamagedError as error:
                if integrity.is_pruned(registry.folder_of(number)):
                    raise
                raise DamagedError(f"{error}\nFor the repair: {registry.command('verify')}") from None
    return ""

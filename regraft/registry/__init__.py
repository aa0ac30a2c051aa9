"""Model versions, and which of them is current: in a folder, or in Vertex AI's Model Registry."""

from regraft import storage
from regraft.errors import RegraftError
from regraft.registry import addresses
from regraft.registry.folder import Registry, RegistryHeader
from regraft.settings.cloud import Cloud

__all__ = ["Registry", "current_model", "existing", "named"]


def named(address: str, cloud: Cloud | None = None) -> Registry:
    """Opens the registry at a path or a Vertex AI model's name. It need not exist yet."""
    if not addresses.is_vertex(address):
        return Registry(storage.resolve(address))
    from regraft.registry.vertex import VertexRegistry

    return VertexRegistry(*addresses.parse(address, cloud))


def existing(address: str, cloud: Cloud | None = None) -> Registry:
    """Opens a registry, and fails unless it exists."""
    if not (registry := named(address, cloud)).exists():
        raise RegraftError(f"{address} is not a registry. Name what was given to regraft run --registry.")
    return registry


def current_model(name: str) -> str:
    """Returns the folder of a registry's current model, or "" for anything that is not a registry."""
    is_folder = not name.startswith(("hf://", "vertex://")) and RegistryHeader.is_in(storage.resolve(name))
    return existing(name).current_model() if is_folder or addresses.is_vertex(name) else ""

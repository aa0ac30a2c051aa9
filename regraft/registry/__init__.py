"""Model versions, and which of them is current: in a folder, or in Vertex AI's Model Registry."""

from regraft import storage
from regraft.errors import RegraftError
from regraft.registry import addresses
from regraft.registry.folder import Registry, RegistryHeader
from regraft.settings.cloud import Cloud

__all__ = ["Registry", "current_model", "existing", "named"]


def named(typed: str, cloud: Cloud | None = None) -> Registry:
    """It need not exist yet."""
    if not addresses.is_vertex(typed):
        return Registry(storage.resolve(typed))
    from regraft.registry.vertex import VertexRegistry

    return VertexRegistry(*addresses.parse(typed, cloud))


def existing(typed: str, cloud: Cloud | None = None) -> Registry:
    if not (found := named(typed, cloud)).exists():
        raise RegraftError(f"{typed} is not a registry. Name what was given to regraft run --registry.")
    return found


def current_model(typed: str) -> str:
    """The folder of a registry's current model, or "" for anything that is not a registry."""
    is_folder = not typed.startswith(("hf://", "vertex://")) and RegistryHeader.is_in(storage.resolve(typed))
    return existing(typed).current_model() if is_folder or addresses.is_vertex(typed) else ""

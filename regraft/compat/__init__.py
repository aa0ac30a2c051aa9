"""The import hook that keeps pipelines compiled by release 0.1 running.

Their YAML holds step bodies that import the library's internals as they were then. The adapters in
release_0_1 are loaded only when such a body asks for a module or a name that no longer exists.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_REMOVED_MODULES = (
    "regraft.artifacts",
    "regraft.evaluation.evaluate",
    "regraft.evaluation.report",
    "regraft.evaluation.results",
    "regraft.feature_cache",
    "regraft.images",
    "regraft.images.audit",
    "regraft.images.classifier",
    "regraft.images.extract",
    "regraft.inputs",
    "regraft.records.counting",
    "regraft.retraining",
    "regraft.retraining.attempt",
    "regraft.retraining.conclude",
    "regraft.retraining.promote",
    "regraft.task",
    "regraft.training.fine_tune",
)
# Of modules that still exist.
_REMOVED_NAMES = {"regraft.progress": ("step", "forget_failure")}


def _adapters(module: str) -> dict[str, Any]:
    return importlib.import_module("regraft.compat.release_0_1").ADAPTERS.get(module, {})


class _RemovedModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_adapters(module.__name__))


class _ModuleWithRemovedNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        def removed(name: str) -> Any:
            if name not in _REMOVED_NAMES[module.__name__]:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return _adapters(module.__name__)[name]

        vars(module)["__getattr__"] = removed
        super().exec_module(module)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name in _REMOVED_MODULES:
            return ModuleSpec(name, _RemovedModule(), is_package=True)
        if name in _REMOVED_NAMES and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _ModuleWithRemovedNames(name, str(spec.origin))
            return spec
        return None


def install_hook() -> None:
    sys.meta_path.insert(0, _Finder())

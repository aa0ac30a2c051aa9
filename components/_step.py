"""The decorator that every component uses."""

import importlib.metadata
from collections.abc import Callable
from typing import Any

from kfp import dsl

# "python" in the name keeps kfp's subprocess runner from warning about every step.
IMAGE = f"regraft:{importlib.metadata.version('regraft')}-python"


def step(function: Callable[..., Any], image: str = IMAGE) -> Any:
    """Makes a component that installs nothing when it starts.

    Only the function's own text travels to where it runs, so it must import what it uses.
    """
    # Previews would copy rows of the user's data to side files.
    return dsl.component(function, base_image=image, install_kfp_package=False, artifact_previews=False)

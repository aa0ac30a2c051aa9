"""For a process of Regraft's own: a command or a step."""

import atexit
import gc


def spare_the_collector() -> None:
    """TensorFlow's import makes a million objects, and going through them again and again takes seconds."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)

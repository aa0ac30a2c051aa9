"""A backbone as a Keras model, and the account of filling it."""

from dataclasses import dataclass

import keras

from regraft.errors import RegraftError, join_first


@dataclass(frozen=True)
class Backbone:
    """A backbone and its layers in order, so that the lower ones can be frozen or run apart."""

    model: keras.Model
    stem: list[keras.Layer]
    blocks: list[list[keras.Layer]]
    norm: keras.Layer | None


def check_weights_match(what: str, missing: list[str], misshapen: list[str], unused: list[str]) -> None:
    """Fails unless every weight was filled and every tensor was used."""
    findings = {"missing": missing, "of the wrong shape": misshapen, "not part of the network": unused}
    if any(findings.values()):
        lines = "".join(f"  {finding}: {join_first(names)}\n" for finding, names in findings.items() if names)
        raise RegraftError(
            f"The checkpoint's tensors do not match {what}:\n{lines}"
            "Download or save the checkpoint again. If the extra tensors are a head, name it with --drop."
        )

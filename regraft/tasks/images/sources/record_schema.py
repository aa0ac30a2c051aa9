"""Where other writers' records keep the image and the label."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from regraft.data import splits
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.records import tf_example
from regraft.settings import SourceOptions
from regraft.storage.documents import Value
from regraft.tasks.images.decoding import UnreadableImageError
from regraft.tasks.images.sources import raw_pixels
from regraft.tasks.images.sources.image_files import UNLABELLED
from regraft.tasks.images.sources.raw_pixels import Features

# Each in order of preference.
_IMAGE = (
    *("image/encoded", "image", "image_raw", "img_raw", "image_bytes", "raw_image", "img", "encoded"),
    *("image_data", "encoded_image", "image/raw"),
)
_LABEL = ("image/class/label", "label", "labels", "class", "class_id", "label_id", "target", "image/label")
_TEXT = ("image/class/text", "label_text", "label_name", "class_name", "label")
_NAME = ("image/filename", "image_name", "file_name", "filename")


class Labels(Value):
    key: str  # empty for records without labels
    text_key: str
    minus_one_is_none: bool = False  # TFDS's mark

    def read(self, features: Features) -> tuple[str, int | None]:
        """The label and its number. Raises ValueError, whose text completes "the record ..."."""
        if not self.key:
            return UNLABELLED, None
        values = features.get(self.key, [])
        if len(values) > 1:
            raise ValueError("has several labels, and Regraft gives each image one")
        if not values or values == [b""] or (self.minus_one_is_none and values == [-1]):
            raise ValueError("has no label")
        if isinstance(values[0], bytes):
            return _label(values[0]), None
        if not float(values[0]).is_integer():
            raise ValueError(f"has the label {values[0]:g}, which is not a whole number")
        return _label(_text(features, self.text_key)) or str(int(values[0])), int(values[0])


class Layout(Value):
    image_key: str
    labels: Labels
    name_key: str
    pixels: raw_pixels.Pixels | None  # None for JPEG, PNG and the like

    def describe(self) -> str:
        label = self.labels.key and f', label from "{self.labels.key}"'
        text = self.labels.text_key and f' and "{self.labels.text_key}"'
        return f'{"raw pixels" if self.pixels else "image"} from "{self.image_key}"{label}{text}'


@dataclass(frozen=True)
class Example:
    name: str = ""
    label: str = ""
    source_id: int | None = None
    split: str = ""
    image: bytes = b""
    problem: str = ""


def _text(features: Features, key: str) -> bytes:
    values = features.get(key, [])
    return values[0] if len(values) == 1 and isinstance(values[0], bytes) else b""


def _label(text: bytes) -> str:
    return unicodedata.normalize("NFC", printable(text.decode(errors="backslashreplace").strip()))


def parse(record: bytes, layout: Layout, with_image: bool = True) -> Example:
    name = label = ""
    try:
        features = tf_example.decode(record)
        name = _label(_text(features, layout.name_key))
        label, number = layout.labels.read(features)
        if not with_image:
            return Example(name, label, number)
        image = (
            layout.pixels.png(features, layout.image_key)
            if layout.pixels
            else _text(features, layout.image_key)
        )
        if not image:
            raise ValueError(f'has no image in "{layout.image_key}"')
    except (ValueError, UnreadableImageError) as error:
        return Example(name, label, problem=str(error))
    return Example(name, label, number, splits.named(_label(_text(features, "split"))), image)


def decoded(records: Sequence[bytes], shown: str) -> list[Features]:
    try:
        return [tf_example.decode(record) for record in records]
    except ValueError:
        raise RegraftError(
            f"{shown} holds records that are not tf.train.Example, so they can only be counted."
        ) from None


def _described(sample: Sequence[Features]) -> str:
    def kind(values: list[Any]) -> str:
        if len(values) == 1 and isinstance(values[0], bytes):
            return f"{len(values[0]):,} bytes"
        name = {bytes: "bytes", int: "int64", float: "float"}[type(values[0])] if values else "empty"
        return name + f" x {len(values):,}" * (len(values) > 1)

    return join_first((f"{key} ({kind(values)})" for key, values in sorted(sample[0].items())), 40) or "none"


def _key(sample: Sequence[Features], wanted: str | None, choices: Sequence[str]) -> str:
    return next((key for key in ([wanted] if wanted else choices) if any(f.get(key) for f in sample)), "")


def _unknown(sample: Sequence[Features], shown: str, flags: dict[str, str | None]) -> RegraftError:
    lacks = " and ".join(
        f'no {role} in "{key}"' if key else f"no {role} under a usual key" for role, key in flags.items()
    )
    remedy = " ".join(f"--{role}-key KEY" for role in flags)
    return RegraftError(f"{shown} has {lacks}. Its keys are: {_described(sample)}.\nChoose with {remedy}.")


def find_labels(
    sample: Sequence[Features], shown: str, options: SourceOptions, optional: bool = False
) -> Labels:
    key = _key(sample, options.label_key, (*_LABEL, *_TEXT))
    # Google's flowers-for-TPU records have the number in "class" and the name in "label".
    if not options.label_key and key == "label" and _text(sample[0], key) and _key(sample, "class", ()):
        key = "class"
    if not key and (options.label_key or not optional):
        raise _unknown(sample, shown, {"label": options.label_key})
    named = key in _LABEL and not options.label_names and not _text(sample[0], key)
    return Labels(
        key=key, text_key=next((k for k in _TEXT if named and any(_text(f, k) for f in sample)), "")
    )


def find(sample: Sequence[Features], shown: str, options: SourceOptions, unlabelled: bool) -> Layout:
    image_key = _key(sample, options.image_key, _IMAGE)
    if not image_key:
        labelled = unlabelled or _key(sample, options.label_key, (*_LABEL, *_TEXT))
        raise _unknown(
            sample, shown, {"image": options.image_key} | ({} if labelled else {"label": options.label_key})
        )
    return Layout(
        image_key=image_key,
        labels=find_labels(sample, shown, options, unlabelled),
        name_key=_key(sample, None, _NAME),
        pixels=raw_pixels.find(sample, image_key, shown, options),
    )

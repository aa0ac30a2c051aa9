"""Infers which features of a tf.train.Example hold the image and the label, and parses them."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from regraft.data import label_sets, split_columns
from regraft.data.reasons import HAS_SEVERAL, NO_LABEL, problem_in
from regraft.data.rows import Row
from regraft.data.tables import arrow, label_cells
from regraft.data.unlabelled import UNLABELLED
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.records import tf_example
from regraft.storage import urls
from regraft.storage.documents import Value
from regraft.tasks.images.data.readers import raw_pixels
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.image_files import Example
from regraft.tasks.images.data.readers.raw_pixels import Features
from regraft.tasks.images.decoding import UnreadableImageError

# Each in order of preference.
_IMAGE = (
    *("image/encoded", "image", "image_raw", "img_raw", "image_bytes", "raw_image", "img", "encoded"),
    *("image_data", "encoded_image", "image/raw"),
)
_LABEL = (
    "image/class/label",
    "label",
    "labels",
    "class",
    "class_id",
    "label_id",
    "target",
    "image/label",
    "image/class/labels",
)
_TEXT = ("image/class/text", "label_text", "label_name", "class_name", "label")
_NAME = ("image/filename", "image_name", "file_name", "filename")


class Labels(Value):
    key: str  # empty for records without labels
    text_key: str
    minus_one_is_none: bool = False  # as in TFDS's unlabelled splits

    multi_label: bool = Field(default=False, exclude_if=lambda multi_label: not multi_label)
    # Whether the feature has a 0 or a 1 for each label.
    is_vector: bool = Field(default=False, exclude_if=lambda is_vector: not is_vector)

    def read(self, features: Features) -> tuple[str, int | None]:
        """Returns the label and its number. Raises ValueError, whose text completes "the record ..."."""
        if not self.key:
            return UNLABELLED, None
        values = self.values(features)
        if self.multi_label:
            names = features.get(self.text_key, [])
            named = names if len(names) == len(values) else values
            return label_sets.of(self._one([value], {})[0] for value in named if value != b""), None
        if len(values) > 1:
            raise ValueError(HAS_SEVERAL)
        return self._one(values, features)

    def values(self, features: Features) -> list[Any]:
        values = features.get(self.key, [])
        return [number for number, value in enumerate(values) if value] if self.is_vector else values

    def is_lacking(self, features: Features) -> bool:
        return bool(self.key) and not self.multi_label and self._is_none(self.values(features))

    def _is_none(self, values: list[Any]) -> bool:
        return not values or values == [b""] or (self.minus_one_is_none and values == [-1])

    def _one(self, values: list[Any], features: Features) -> tuple[str, int | None]:
        if self._is_none(values):
            raise ValueError(NO_LABEL)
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
    split_key: str = "split"
    group_key: str = ""
    digest_key: str = ""  # in Regraft's own records: the hash of the image as it first came

    def describe(self) -> str:
        kind = "any number of labels" if self.labels.multi_label else "label"
        label = self.labels.key and f', {kind} from "{self.labels.key}"'
        text = self.labels.text_key and f' and "{self.labels.text_key}"'
        group = "" if self.digest_key else self.group_key and f', group from "{self.group_key}"'
        return f'{"raw pixels" if self.pixels else "image"} from "{self.image_key}"{label}{text}{group}'


def _text(features: Features, key: str) -> bytes:
    values = features.get(key, [])
    return values[0] if len(values) == 1 and isinstance(values[0], bytes) else b""


def _cell(features: Features, key: str) -> str:
    """Returns a feature of any type as text."""
    return " ".join(_label(v) if isinstance(v, bytes) else arrow.text_of(v) for v in features.get(key, []))


def _label(text: bytes) -> str:
    return unicodedata.normalize("NFC", printable(text.decode(errors="backslashreplace").strip()))


def parse(record: bytes, layout: Layout, with_image: bool) -> Example:
    """Returns a record's example, with its split as written. If it is unusable, the row says why."""
    name = label = split = ""
    try:
        features = tf_example.decode(record)
        key = layout.image_key
        name = urls.public_name(_label(_text(features, layout.name_key)))
        split = _cell(features, layout.split_key)
        is_bare = layout.labels.is_lacking(features)
        label, number = ("", None) if is_bare else layout.labels.read(features)
        image = b""
        if with_image:
            image = layout.pixels.png(features, key) if layout.pixels else _text(features, key)
            if not image:
                raise ValueError(f'has no image in "{key}"')
    except (ValueError, UnreadableImageError) as error:
        return Row("", name, label, 0, split, problem=problem_in(error)), b""
    digest = "" if is_bare else _cell(features, layout.digest_key)
    group = split_columns.group_of(layout.group_key, _cell(features, layout.group_key))
    return Row("", name, label, 0, split, digest, NO_LABEL if is_bare else "", group, source_id=number), image


def _list_keys(sample: Sequence[Features]) -> str:
    def kind(values: list[Any]) -> str:
        if len(values) == 1 and isinstance(values[0], bytes):
            return f"{len(values[0]):,} bytes"
        name = {bytes: "bytes", int: "int64", float: "float"}[type(values[0])] if values else "empty"
        return f"{name} x {len(values):,}" if len(values) > 1 else name

    return join_first((f"{key} ({kind(values)})" for key, values in sorted(sample[0].items())), 40) or "none"


def _key(sample: Sequence[Features], selected: str | None, choices: Sequence[str]) -> str:
    return next((key for key in ([selected] if selected else choices) if any(f.get(key) for f in sample)), "")


def _missing_keys(sample: Sequence[Features], data: ImagePath, keys: dict[str, str | None]) -> RegraftError:
    missing = " and ".join(
        f'no {role} in "{key}"' if key else f"no {role} under a usual key" for role, key in keys.items()
    )
    flags = " ".join(f"--{role}-key KEY" for role in keys)
    return RegraftError(
        f"{data.display_name} has {missing}. Its keys are: {_list_keys(sample)}.\nChoose with {flags}."
    )


def infer_labels(sample: Sequence[Features], data: ImagePath, is_tfds: bool = False) -> Labels:
    """Finds the features that hold the label and its name."""
    if data.ignores_labels:
        return Labels(key="", text_key="")
    selected = data.options.as_trained(["label_key"], sample[0]).label_key
    key = _key(sample, selected, (*_LABEL, *_TEXT))
    # Google's flowers-for-TPU records have the number in "class" and the name in "label".
    if not selected and key == "label" and _text(sample[0], key) and _key(sample, "class", ()):
        key = "class"
    if not key and (selected or not data.unlabelled):
        raise _missing_keys(sample, data, {"label": selected})
    is_vector = label_cells.are_vectors([list(map(str, features.get(key, []))) for features in sample])
    labels = Labels(key=key, text_key="", is_vector=is_vector)
    multi_label = data.options.multi_label
    if multi_label is None and not data.unlabelled:
        several = sum(len(set(labels.values(features))) > 1 for features in sample)
        multi_label = label_sets.leave_no_doubt(several, len(sample), data.options.tolerated_share())

    def has_names(features: Features, key: str) -> bool:
        return bytes in map(type, features.get(key, [])) if multi_label else bool(_text(features, key))

    needs_names = key in _LABEL and not data.options.label_names and not has_names(sample[0], key)
    text_key = next((k for k in _TEXT if needs_names and any(has_names(f, k) for f in sample)), "")
    update = {"text_key": text_key, "minus_one_is_none": is_tfds, "multi_label": bool(multi_label)}
    return labels.model_copy(update=update)


def infer_layout(sample: Sequence[Features], data: ImagePath, is_tfds: bool) -> Layout:
    """Finds the features that hold the image, the label and the file name."""
    options = data.options.as_trained(["image_key"], sample[0])
    if not (image_key := _key(sample, options.image_key, _IMAGE)):
        keys = {"image": options.image_key}
        if not data.unlabelled and not _key(sample, options.label_key, (*_LABEL, *_TEXT)):
            keys["label"] = options.label_key
        raise _missing_keys(sample, data, keys)
    labels = infer_labels(sample, data, is_tfds)
    if not raw_pixels.are_encoded(sample, image_key):
        options = options.as_trained(["raw_shape", "raw_dtype"])
    pixels = raw_pixels.infer_pixels(sample, image_key, data.display_name, options)
    layout = Layout(image_key=image_key, labels=labels, name_key=_key(sample, None, _NAME), pixels=pixels)
    if data.ignores_labels:
        return layout.model_copy(update={"split_key": ""})
    used = {image_key, labels.key, labels.text_key}
    cells = split_columns.by_key(
        {key: _cell(features, key) if split_columns.may_matter(key, options) else "?" for key in features}
        for features in sample
    )
    others = {key: values for key, values in cells.items() if key not in used}
    split_key = "" if data.split else split_columns.split_among(others, options, data.display_name)
    group_key = split_columns.group_among(others, options, data.display_name)
    return layout.model_copy(update={"split_key": split_key, "group_key": group_key})

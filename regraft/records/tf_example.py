"""The tf.train.Example message, in a descriptor pool of its own so as not to clash with TensorFlow's."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
_LISTS = {1: "bytes", 2: "float", 3: "int64"}  # by field number


def _message_classes() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="regraft", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, kind in _LISTS.items():
        name = f"{kind}_list"
        values = file.message_type.add(name=name.title())
        values.field.add(name="value", number=1, type=f"TYPE_{kind.upper()}", label=_Field.LABEL_REPEATED)
        feature.field.add(name=name, number=number, type_name=f".regraft.{name.title()}", oneof_index=0)
    # On the wire a map is a list of pairs. Declaring it as one keeps the order ours.
    pair = file.message_type.add(name="Pair")
    pair.field.add(name="key", number=1, type=_Field.TYPE_STRING)
    pair.field.add(name="value", number=2, type_name=".regraft.Feature")
    features = file.message_type.add(name="Features")
    features.field.add(name="feature", number=1, type_name=".regraft.Pair", label=_Field.LABEL_REPEATED)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name=".regraft.Features")
    # TensorProto, as far as tf.io.serialize_tensor fills it.
    file.message_type.add(name="Dim").field.add(name="size", number=1, type=_Field.TYPE_INT64)
    shape = file.message_type.add(name="Shape")
    shape.field.add(name="dim", number=2, type_name=".regraft.Dim", label=_Field.LABEL_REPEATED)
    tensor = file.message_type.add(name="Tensor")
    tensor.field.add(name="dtype", number=1, type=_Field.TYPE_INT32)
    tensor.field.add(name="shape", number=2, type_name=".regraft.Shape")
    tensor.field.add(name="content", number=4, type=_Field.TYPE_BYTES)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    descriptors = map(pool.FindMessageTypeByName, ("regraft.Example", "regraft.Tensor"))
    return map(message_factory.GetMessageClass, descriptors)


_Example, _Tensor = _message_classes()
_TENSOR_TYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 9: "int64", 17: "uint16", 19: "float16"}

Values = bytes | str | int | list[float] | list[int] | list[str]


def encode(features: Mapping[str, Values]) -> bytes:
    """Serializes features as a tf.train.Example. Equal features give equal bytes."""
    example = _Example()
    for key, value in sorted(features.items()):
        feature = example.features.feature.add(key=key).value
        values: list[Any] = value if isinstance(value, list) else [value]
        if values and isinstance(values[0], int | float):
            (feature.int64_list if isinstance(values[0], int) else feature.float_list).value.extend(values)
        else:
            feature.bytes_list.value.extend(v.encode() if isinstance(v, str) else v for v in values)
    return example.SerializeToString()


def decode(record: bytes, packed: bool = False) -> dict[str, list[Any]]:
    """Parses a tf.train.Example. Raises ValueError if the record is not one.

    With `packed`, floats come as one value, their little-endian bytes, which is far faster for many.
    """
    try:
        pairs = _Example.FromString(record).features.feature
    except DecodeError:
        raise ValueError("it is not a tf.train.Example") from None
    features = {}
    for pair in pairs:
        if kind := pair.value.WhichOneof("kind"):
            values = getattr(pair.value, kind)
            is_packed = packed and kind == "float_list" and (size := 4 * len(values.value))
            features[pair.key] = [values.SerializeToString()[-size:]] if is_packed else list(values.value)
    return features


def decode_tensor(data: bytes) -> tuple[str, list[int], bytes] | None:
    """Returns the dtype, shape and content of tf.io.serialize_tensor's output, or None for other data."""
    try:
        tensor = _Tensor.FromString(data)
    except DecodeError:
        return None
    shape = [dim.size for dim in tensor.shape.dim]
    valid = tensor.dtype in _TENSOR_TYPES and shape and len(data) - 64 < len(tensor.content) > 0
    return (_TENSOR_TYPES[tensor.dtype], shape, tensor.content) if valid else None

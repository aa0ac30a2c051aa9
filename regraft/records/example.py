"""The tf.train.Example message, in a descriptor pool of its own so as not to clash with TensorFlow's."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_LISTS = {"bytes_list": _Field.TYPE_BYTES, "float_list": _Field.TYPE_FLOAT, "int64_list": _Field.TYPE_INT64}


def _declare() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="regraft", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, (name, kind) in enumerate(_LISTS.items(), start=1):
        values = file.message_type.add(name=name.title())
        values.field.add(name="value", number=1, type=kind, label=_Field.LABEL_REPEATED)
        feature.field.add(name=name, number=number, type_name=f".regraft.{name.title()}", oneof_index=0)
    # On the wire a map is a list of pairs. Declaring it as one keeps the order ours.
    pair = file.message_type.add(name="Pair")
    pair.field.add(name="key", number=1, type=_Field.TYPE_STRING)
    pair.field.add(name="value", number=2, type_name=".regraft.Feature")
    features = file.message_type.add(name="Features")
    features.field.add(name="feature", number=1, type_name=".regraft.Pair", label=_Field.LABEL_REPEATED)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name=".regraft.Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("regraft.Example"))


_Example = _declare()


def encode(features: Mapping[str, bytes | str | int | list[float]]) -> bytes:
    example = _Example()
    for key, value in sorted(features.items()):
        feature = example.features.feature.add(key=key).value
        if isinstance(value, list):
            feature.float_list.value.extend(value)
        elif isinstance(value, int):
            feature.int64_list.value.append(value)
        else:
            feature.bytes_list.value.append(value.encode() if isinstance(value, str) else value)
    return example.SerializeToString()


def decode(record: bytes) -> dict[str, list[Any]]:
    pairs = _Example.FromString(record).features.feature
    return {
        pair.key: list(getattr(pair.value, kind).value)
        for pair in pairs
        if (kind := pair.value.WhichOneof("kind"))
    }

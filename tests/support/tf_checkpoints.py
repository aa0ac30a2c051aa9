"""TensorFlow checkpoints, under the names and shapes of real ones."""

import gzip
import json
import zlib

import numpy as np
import tensorflow as tf
from support.paths import FIXTURES

# {layout: {tensor: [dtype, shape]}}, read from released and trained checkpoints.
LAYOUTS = json.loads(gzip.decompress((FIXTURES / "layouts.json.gz").read_bytes()))


def seeded(name, shape):
    """The weights with which TF-slim computed fixtures/slim_*.npz."""
    u = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith("/weights"):
        return (u * np.sqrt(6 / np.prod(shape[:-1]))).astype("float32")
    return np.asarray(1 + 0.2 * u if name.endswith(("/moving_variance", "/gamma")) else 0.1 * u, "float32")


def narrowed(layout):
    """A layout's tensors with every width but 1,001 cut down, which keeps the files small."""
    return {
        name: seeded(name, [side if side == 1001 else min(side, 8) for side in shape]).astype(dtype)
        for name, (dtype, shape) in LAYOUTS[layout].items()
    }


def slim_tensors(layout):
    return {name: seeded(name, shape) for name, (_, shape) in LAYOUTS[layout].items()}


def of_shapes(shapes):
    return {name: seeded(name, shape) for name, shape in shapes.items()}


def save_v2(prefix, tensors):
    prefix.parent.mkdir(parents=True, exist_ok=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=[tf.constant(value) for value in tensors.values()],
    )
    return prefix


def save_v1(path, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    tf.raw_ops.Save(
        filename=str(path), tensor_names=list(tensors), data=list(map(tf.constant, tensors.values()))
    )
    return path


def read(prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def bits(tensors):
    return {name: (value.dtype, value.shape, value.tobytes()) for name, value in tensors.items()}

"""A folder of classes to checked, split TFRecords, with Beam. Usage: python beam_preprocess.py DATA OUT"""

import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import apache_beam as beam
import tensorflow as tf

SPLITS = ("train", "validation", "test")
paths = sorted(Path(sys.argv[1]).glob("*/*.jpg"))
labels = sorted({path.parent.name for path in paths})


def to_record(path: Path) -> Iterator[beam.pvalue.TaggedOutput]:
    data = path.read_bytes()
    try:
        height, width, _ = tf.io.decode_image(data, channels=3, expand_animations=False).shape
    except tf.errors.InvalidArgumentError:
        return
    example = tf.train.Example()
    features = example.features.feature
    features["image/encoded"].bytes_list.value.append(data)
    features["image/filename"].bytes_list.value.append(path.name.encode())
    for name, value in (
        ("height", height),
        ("width", width),
        ("class/label", labels.index(path.parent.name)),
    ):
        features[f"image/{name}"].int64_list.value.append(value)
    yield beam.pvalue.TaggedOutput(SPLITS[max(0, zlib.crc32(data) % 10 - 7)], example.SerializeToString())


# In one process, which is the fastest local mode for a job of this size.
with beam.Pipeline("FnApiRunner") as pipeline:
    records = pipeline | beam.Create(paths) | beam.FlatMap(to_record).with_outputs(*SPLITS)
    for split in SPLITS:
        _ = records[split] | split >> beam.io.WriteToTFRecord(
            f"{sys.argv[2]}/{split}", file_name_suffix=".tfrecord"
        )

"""TFRecords as other programs write them, by TensorFlow's own writer."""

import tensorflow as tf
from support.pictures import COLOURS, speckled


def feature(value):
    values = value if isinstance(value, list) else [value]
    if isinstance(values[0], int):
        return tf.train.Feature(int64_list={"value": values})
    if isinstance(values[0], float):
        return tf.train.Feature(float_list={"value": values})
    return tf.train.Feature(bytes_list={"value": [v.encode() if isinstance(v, str) else v for v in values]})


def write_examples(path, examples, compression=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for example in examples:
            features = {key: feature(value) for key, value in example.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    return path


def write_inception(folder, sizes):
    """As build_image_data writes them: labels from 1, no file extension, and here sorted by class."""
    for split, count in sizes.items():
        examples = [
            {
                "image/encoded": speckled([*split.encode(), number, n], colour, kind="JPEG"),
                "image/class/label": number,
                "image/class/text": name,
                "image/filename": f"{n}.jpg",
                "image/format": "JPEG",
            }
            for number, (name, colour) in enumerate(reversed(COLOURS.items()), start=1)
            for n in range(count)
        ]
        for shard, part in enumerate((examples[:count], examples[count:])):
            write_examples(folder / f"{split}-0000{shard}-of-00002", part)
    return folder

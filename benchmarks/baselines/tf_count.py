"""Counts records with tf.data, reading files in parallel. Usage: python tf_count.py FILE..."""

import json
import sys
import time

import tensorflow as tf

files = sys.argv[1:]
records = tf.data.TFRecordDataset(
    files, "GZIP" if files[0].endswith(".gz") else "", num_parallel_reads=tf.data.AUTOTUNE
)


def count(data: tf.data.Dataset) -> int:
    return int(data.batch(256).reduce(0, lambda total, batch: total + tf.size(batch)))


count(records.take(1))  # starts the runtime
began = time.monotonic()
total = count(records)
print(json.dumps({"seconds": time.monotonic() - began, "records": total}))

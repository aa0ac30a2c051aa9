"""Counts records with tf.data. Usage: python tf_count.py parallel|in-turn FILE..."""

import json
import sys
import time

import tensorflow as tf

readers, files = tf.data.AUTOTUNE if sys.argv[1] == "parallel" else None, sys.argv[2:]
records = tf.data.TFRecordDataset(
    files, "GZIP" if files[0].endswith(".gz") else "", num_parallel_reads=readers
)


def count(data: tf.data.Dataset) -> int:
    return int(data.batch(256).reduce(0, lambda total, batch: total + tf.size(batch)))


count(records.take(1))  # starts the runtime
began = time.monotonic()
total = count(records)
print(json.dumps({"seconds": time.monotonic() - began, "records": total}))

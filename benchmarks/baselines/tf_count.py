"""Counts records with tf.data, reading files in parallel. Usage: python tf_count.py FILE..."""

import json
import sys
import time

import tensorflow as tf

tf.constant(0)  # starts the runtime
files, began = sys.argv[1:], time.monotonic()
records = tf.data.TFRecordDataset(
    files, "GZIP" if files[0].endswith(".gz") else "", num_parallel_reads=tf.data.AUTOTUNE
)
total = int(records.batch(256).reduce(0, lambda count, batch: count + tf.size(batch)))
print(json.dumps({"seconds": time.monotonic() - began, "records": total}))

"""ResNet-50 by the recipe of Keras's transfer-learning guide.

The recipe: 150 px, batches of 64, flips and rotations, two epochs on the head, then one on everything
at 1e-5 with BatchNorm left on its stored statistics.
Usage: python keras_guide.py SPLITS.csv FOLDER
"""

import csv
import json
import sys

import keras
import keras_hub
import numpy as np
import tensorflow as tf

SIZE = 150
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

keras.utils.set_random_seed(0)
with open(sys.argv[1], newline="") as file:
    rows = list(csv.DictReader(file))
labels = sorted({row["label"] for row in rows})
augment = keras.Sequential([keras.layers.RandomFlip("horizontal"), keras.layers.RandomRotation(0.1)])


def batches(split: str) -> tf.data.Dataset:
    chosen = [row for row in rows if row["split"] == split]
    pairs = [row["path"] for row in chosen], [labels.index(row["label"]) for row in chosen]
    data = tf.data.Dataset.from_tensor_slices(pairs).map(
        lambda path, label: (
            tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), (SIZE, SIZE)),
            label,
        ),
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    if split != "train":
        return data.batch(64).cache().prefetch(tf.data.AUTOTUNE)
    data = data.cache().shuffle(len(chosen)).batch(64)
    return data.map(lambda images, label: (augment(images, training=True), label)).prefetch(tf.data.AUTOTUNE)


backbone = keras_hub.models.Backbone.from_preset("hf://timm/resnet50.a1_in1k")
pixels = keras.Input((SIZE, SIZE, 3))
scaled = keras.layers.Normalization(mean=255 * MEAN, variance=(255 * STD) ** 2)(pixels)
pooled = keras.layers.GlobalAveragePooling2D()(backbone(scaled, training=False))
model = keras.Model(pixels, keras.layers.Dense(len(labels))(keras.layers.Dropout(0.2)(pooled)))
train, validation = batches("train"), batches("validation")
for unfrozen, rate, epochs in ((False, 1e-3, 2), (True, 1e-5, 1)):
    for layer in backbone.layers:
        layer.trainable = unfrozen and not isinstance(layer, keras.layers.BatchNormalization)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
    model.fit(train, validation_data=validation, epochs=epochs, verbose=2)
model.save(f"{sys.argv[2]}/model.keras")
print(json.dumps({"accuracy": model.evaluate(batches("test"), verbose=0)[1]}))

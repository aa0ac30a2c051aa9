"""TFRecord files and the manifest that accounts for them. Nothing here imports TensorFlow."""

"""One optimizer step, giving the same weights on any number of devices.

Keras's own `fit` is not used: under tf.distribute it clips each replica's gradient before the
sum, and turns a float16 overflow on one replica into NaN weights.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from regraft.checkpoints import keras_internals
from regraft.training.memory import explaining_out_of_memory, training_advice
from regraft.training.protocol import Batch, Devices, Job

_CLIP_NORM = 1.0
_OPTIMIZER_TOO_LARGE = (
    "The optimizer's state does not fit in memory, so --accumulation-steps cannot help.\n"
    "Train fewer blocks with --trainable-blocks, or use a smaller model or a GPU with more memory."
)
_LossAndGradients = tuple[tf.Tensor, list[tf.Tensor]]


class Stepper:
    """Runs optimizer steps, with gradient accumulation, clipping and loss scaling."""

    def __init__(self, job: Job, devices: Devices, steps: int) -> None:
        self._job = job
        self._strategy = devices.strategy
        self.scales_loss = devices.precision == "mixed_float16"
        self._slots = devices.replica_indices(job.recipe)
        self._advice = training_advice(len(self._slots[0]), job.recipe.accumulation_steps)
        with self._strategy.scope(), explaining_out_of_memory(_OPTIMIZER_TOO_LARGE):
            self.optimizer = job.optimizer(steps)
            self.schedule = self.optimizer.schedule
            keras_internals.skip_gradient_sum(self.optimizer)  # `_update` has summed them already
            if self.scales_loss:
                self.optimizer = keras.optimizers.LossScaleOptimizer(self.optimizer)
            self.optimizer.build(job.trainable)
        # XLA cannot compile across replicas, so it gets the gradients alone.
        self._gradients = tf.function(self._compute_gradients, jit_compile=job.xla, autograph=False)
        is_fused = job.xla_update and len(self._slots) == 1
        self._apply = (
            tf.function(self._clip_and_apply, jit_compile=True, autograph=False)
            if is_fused
            else self._clip_and_apply
        )
        self._run: Any = None

    def __call__(self, batch: Batch) -> float:
        """Takes a step and returns the batch's mean loss."""
        with explaining_out_of_memory(self._advice):
            if self._run is None:
                signature = self._signature(batch)
                self._run = tf.function(self._run_replicas, input_signature=signature, autograph=False)
            return float(self._run(*self._distributed(batch)))

    def _signature(self, batch: Batch) -> Any:
        """Returns an input signature that fits any sequence length, so that the step is traced once."""
        shorter = {
            name: rows[:, 1:] if name in self._job.variable_length else rows for name, rows in batch.items()
        }
        specs = tf.nest.map_structure(tf.type_spec_from_value, [*map(self._distributed, (batch, shorter))])
        return tf.nest.map_structure(lambda one, two: one.most_specific_common_supertype([two]), *specs)

    def _distributed(self, batch: Batch) -> tuple[Batch, Any]:
        count = len(next(iter(batch.values())))

        def part(context: Any) -> tuple[Batch, tf.Tensor]:
            indices = np.array(self._slots[context.replica_id_in_sync_group])
            # Pad a short batch with zero-weight repeats, to avoid compiling another shape.
            sample_weight = tf.constant(np.where(indices < count, 1 / count, 0).astype(np.float32))
            return {name: tf.constant(rows[indices % count]) for name, rows in batch.items()}, sample_weight

        return self._strategy.experimental_distribute_values_from_function(part)

    def _run_replicas(self, batch: Batch, sample_weight: tf.Tensor) -> tf.Tensor:
        losses = self._strategy.run(self._update, (batch, sample_weight))
        return self._strategy.reduce("SUM", losses, axis=None)

    def _compute_gradients(self, batch: Batch, sample_weight: tf.Tensor) -> _LossAndGradients:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self._job.losses(batch) * sample_weight)
            scaled = self.optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, [variable.value for variable in self._job.trainable])
        return loss, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _accumulated(self, batch: Batch, sample_weight: tf.Tensor) -> _LossAndGradients:
        job = self._job
        parts = job.recipe.accumulation_steps
        if parts == 1 and not job.usual_length:
            return self._gradients(batch, sample_weight)
        count = sample_weight.shape[0]
        size = count // parts
        if job.usual_length:
            length = tf.shape(batch[job.variable_length[0]])[1]
            size = tf.clip_by_value(size * job.usual_length // length, 1, size)
            parts = (count + size - 1) // size

        def add(part: tf.Tensor, totals: Any) -> tuple[tf.Tensor, Any]:
            indices = part * size + tf.range(
                tf.minimum(size, count - part * size) if job.usual_length else size
            )
            micro_batch = tf.nest.map_structure(lambda rows: tf.gather(rows, indices), (batch, sample_weight))
            return part + 1, tf.nest.map_structure(tf.add, totals, self._gradients(*micro_batch))

        zeros = (tf.constant(0.0), [tf.zeros(variable.shape) for variable in self._job.trainable])
        # Sequential, so that only one micro-batch's activations are in memory.
        return tf.while_loop(lambda part, _: part < parts, add, (0, zeros), parallel_iterations=1)[1]

    def _update(self, batch: Batch, sample_weight: tf.Tensor) -> tf.Tensor:
        loss, gradients = self._accumulated(batch, sample_weight)
        # Summed first, so that every replica clips, and sees an overflow, alike.
        self._apply(tf.distribute.get_replica_context().all_reduce("SUM", gradients))
        return loss

    def _clip_and_apply(self, gradients: list[tf.Tensor]) -> None:
        gradients, _ = tf.clip_by_global_norm(gradients, self.optimizer.scale_loss(tf.constant(_CLIP_NORM)))
        self.optimizer.apply(gradients, self._job.trainable)

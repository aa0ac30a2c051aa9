"""Builds training jobs for images, and takes steps of them."""

import numpy as np
import tensorflow as tf

from regraft.tasks.images.train import ImageJob
from regraft.tasks.settings import TaskSettings
from regraft.training.protocol import Devices, Start
from regraft.training.step import Stepper

ONE_DEVICE = Devices(tf.distribute.get_strategy(), gpu=False, precision="float32")


def job_of(records, start, devices=ONE_DEVICE, **options):
    return ImageJob(records, Start(start), TaskSettings(**options), devices, work="")


def take_steps(job, devices, count):
    stepper = Stepper(job, devices, count)
    batches = (batch for epoch in range(count) for batch in job.batches(epoch, 0))
    return [stepper(next(batches)) for _ in range(count)]


def flattened(variables):
    return np.concatenate([variable.numpy().ravel() for variable in variables])

"""Training outlives the files that its model does not depend on."""

import contextlib
import resource
import socket

import tensorflow as tf
from support.hungry import HungryJob

from regraft import progress
from regraft.model_card import ModelCard
from regraft.steps.fine_tune import fine_tune
from regraft.tasks.settings import TaskSettings
from regraft.training import resume
from regraft.training.loop import train
from regraft.training.protocol import Devices, Start

DEVICES = Devices(tf.distribute.get_strategy(), gpu=False, precision="float32")


@contextlib.contextmanager
def full_disk():
    """Makes every write beyond a file's first 100 bytes fail."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_keeps_the_earlier_state_and_the_next_save_succeeds(tmp_path, capsys):
    def saved_steps():
        (state := resume.ResumeState(str(tmp_path / "state"), [])).restore()
        return state.position.steps

    class Job(HungryJob):
        def batches(self, epoch, skip):
            with full_disk() if epoch == 1 else contextlib.nullcontext():
                for batch in super().batches(epoch, skip):
                    seen.append(saved_steps())
                    yield batch

    seen = []
    position = train(Job(DEVICES, epochs=3), DEVICES, str(tmp_path / "state"), str(tmp_path), save_every=0)
    assert (position.steps, seen) == (12, [0, 1, 2, 3, 4, 4, 4, 4, 8, 9, 10, 11])
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["state.npz"]
    lines = capsys.readouterr().err
    assert (lines.count("the training state was not saved"), lines.count("TensorBoard's logs")) == (3, 1)


def test_a_bucket_that_goes_away_during_training_costs_only_warnings(
    records, one_layer_backbone, bucket, tmp_path, monkeypatch
):
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", "0.01")
    notes = []

    def listen(event):
        notes.append(event.text)
        if event.text.startswith("Epoch 1/"):
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", closed_port)

    with socket.socket() as unused, progress.redirect_events(listen):
        unused.bind(("127.0.0.1", 0))
        closed_port = f"http://127.0.0.1:{unused.getsockname()[1]}"
        fine_tune(records, Start(one_layer_backbone), str(tmp_path), TaskSettings(epochs=2), bucket)
    assert [epoch.epoch for epoch in ModelCard.read(str(tmp_path)).history] == [1, 2]
    warnings = [note for note in notes if note.startswith("Warning")]
    for warning, words in zip(warnings, ("not saved", "not copied", "not removed"), strict=True):
        assert words in warning and "could not be reached" in warning

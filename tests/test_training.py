import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from pictures import write_classes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from two_devices import DEVICES

import regraft
from regraft import RegraftError
from regraft.backbones.vision.identify import of_backbone
from regraft.model_card import Epoch, Score
from regraft.records import tf_example
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import read_records, write_records
from regraft.settings import ClassifierOptions, TrainingOptions
from regraft.steps.fine_tune import fine_tune
from regraft.tasks.images import recipe
from regraft.tasks.images.data.records import read_split
from regraft.tasks.images.data.transforms import centre_view
from regraft.tasks.images.features.extract import extract_features
from regraft.tasks.images.features.linear_probe import fit_classifier
from regraft.tasks.images.train import ImageJob
from regraft.training.loop import epochs_without_gain, train
from regraft.training.protocol import Devices, Start
from regraft.training.step import Stepper

ONE = Devices(tf.distribute.get_strategy(), gpu=False, precision="float32")
MIRRORED = tf.distribute.MirroredStrategy(DEVICES)


def two(precision="float32"):
    return Devices(MIRRORED, gpu=False, precision=precision)


def job_of(records, start, devices=ONE, **options):
    return ImageJob(records, Start(start), TrainingOptions(**options), devices, work="")


def take_steps(job, devices, count):
    stepper = Stepper(job, devices, count)
    batches = (batch for epoch in range(count) for batch in job.batches(epoch, 0))
    return [stepper(next(batches)) for _ in range(count)]


def values(variables):
    return np.concatenate([variable.numpy().ravel() for variable in variables])


@pytest.fixture(scope="module")
def fitted(records, backbones, tmp_path_factory):
    root = tmp_path_factory.mktemp("fitted")
    extract_features(records, backbones["dinov2"], str(root / "features"))
    options = ClassifierOptions(classifier="logistic")
    fit_classifier(
        str(root / "features"), backbones["dinov2"], str(root / "model"), options, saved_model=False
    )
    return str(root / "model")


@pytest.mark.parametrize("xla", [False, True])
def test_two_mirrored_devices_give_one_devices_weights(records, fitted, xla):
    results = []
    for devices in (ONE, two()):
        # An odd batch, and a short last one, divide unevenly between the replicas.
        job = job_of(
            records,
            fitted,
            devices,
            batch_size=15,
            augmentation="none",
            learning_rate=1e-3,
            trainable_blocks=2,
        )
        job.xla, before = xla, values(job.trainable)
        results.append((take_steps(job, devices, 10), values(job.trainable)))
    (losses_of_one, weights_of_one), (losses_of_two, weights_of_two) = results
    assert np.abs(weights_of_one - before).max() > 2e-3
    assert np.abs(weights_of_one - weights_of_two).max() < 1e-4
    assert losses_of_two == pytest.approx(losses_of_one, abs=1e-4)


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_on_two_devices_learns_and_exports_float32(records, backbones, tmp_path, precision):
    options = TrainingOptions(epochs=3, batch_size=8, learning_rate=3e-3, augmentation="crop-flip")
    card = fine_tune(records, Start(backbones["vit"]), str(tmp_path), options, devices=two(precision))
    assert card.history[-1].validation.value > 0.9
    assert "float16" not in keras.saving.load_model(tmp_path / "model.keras").to_json()


def test_a_float16_overflow_skips_the_step_on_every_replica(records, fitted):
    devices = two("mixed_float16")
    job = job_of(records, fitted, devices, augmentation="none")
    stepper, before = Stepper(job, devices, 10), values(job.trainable)
    stepper.optimizer.dynamic_scale.assign(2.0**40)
    stepper(next(job.batches(0, 0)))
    assert np.array_equal(values(job.trainable), before)
    assert stepper.optimizer.dynamic_scale.numpy() == 2.0**39


@pytest.mark.parametrize(
    ("family", "augmentation"), [("dinov2", "tokens"), ("vit", "crop"), ("resnet", "crop")]
)
def test_every_saved_form_gives_the_trained_networks_outputs(
    records, backbones, tmp_path, family, augmentation
):
    job = job_of(
        records,
        backbones[family],
        augmentation=augmentation,
        batch_size=8,
        learning_rate=3e-4,
        trainable_blocks=3,
    )
    norms = [v for layer in job.network.batch_norms() for v in layer.weights]
    before = [v.numpy() for v in norms]
    take_steps(job, ONE, 6)
    assert len(norms) == (80 if family == "resnet" else 0)
    assert all(np.array_equal(v.numpy(), old) for v, old in zip(norms, before, strict=True))

    job.export(str(tmp_path))
    images = [record.data for record in read_split(records, Manifest.read(records), "validation")]
    spec = job.network.architecture.preprocessing
    saved = keras.saving.load_model(tmp_path / "model.keras")(
        np.stack([centre_view(i, spec) for i in images])
    ).numpy()
    trained = job.validation_logits()
    factor = (saved * trained).sum() / (trained**2).sum()  # the calibration
    np.testing.assert_allclose(saved, factor * trained, atol=2e-3 * np.abs(saved).max())

    served = tf.saved_model.load(str(tmp_path / "saved_model")).signatures["serving_default"](
        image_bytes=images
    )
    np.testing.assert_allclose(served["probabilities"], tf.nn.softmax(saved), atol=0.02)
    assert served["label"].numpy().tolist() == [
        [b"blue", b"green", b"red"][index] for index in saved.argmax(1)
    ]


def test_fifty_steps_from_scratch_score_well_in_inference_mode(ingest, tmp_path):
    manifest = ingest(
        write_classes(tmp_path / "in", {"red": 40, "blue": 40}), tmp_path / "records", split="60/40/0"
    )
    batch_size = -(-manifest.splits["train"].records // 5)
    options = TrainingOptions(epochs=10, patience=10, batch_size=batch_size, image_size=32)
    job = ImageJob(str(tmp_path / "records"), Start(architecture="resnet18"), options, devices := two(), "")
    assert len(take_steps(job, devices, 50)) == 50
    assert job.validate().value == 1.0


def test_the_frozen_model_is_kept_when_training_only_harms(records, fitted, photos, tmp_path):
    options = TrainingOptions(epochs=30, patience=1, batch_size=8, learning_rate=10.0, weight_decay=0.1)
    card = fine_tune(records, Start(fitted), str(tmp_path / "model"), options, str(tmp_path / "work"))
    assert card.best_epoch == 0
    assert 2 <= card.history[-1].epoch < 30
    kept, frozen = (
        regraft.load(path).predict(photos / "red/000.png")[0] for path in (tmp_path / "model", fitted)
    )
    assert kept.probabilities == pytest.approx(frozen.probabilities, abs=1e-3)

    (logs,) = (tmp_path / "work/tensorboard").iterdir()
    events = EventAccumulator(str(logs), size_guidance={"tensors": 0}).Reload()
    assert len(events.Tensors("train/loss")) == card.history[-1].steps
    assert len(events.Tensors("validation/accuracy")) == len(card.history)


def test_patience_counts_from_the_last_gain_in_either_measure():
    def history(*scores):
        return [
            Epoch(epoch=n, steps=n, train_loss=None, validation=Score(value=v, loss=x))
            for n, (v, x) in enumerate(scores)
        ]

    assert epochs_without_gain(history((0.9, 0.1), (0.5, 0.9), (0.6, 0.8))) == 0
    assert epochs_without_gain(history((0.9, 0.1), (0.8, 0.5), (0.7, 0.4), (0.8, 0.4), (0.7, 0.6))) == 2


def test_the_rate_warms_up_and_decays_and_spares_biases(records, fitted):
    job = job_of(records, fitted, learning_rate=0.1, weight_decay=1.0)
    optimizer, rates = job.optimizer(100), []
    before = {v.path: v.numpy() for v in job.trainable}
    optimizer.apply([tf.zeros(v.shape) for v in job.trainable], job.trainable)
    assert {v.name for v in job.trainable if not np.array_equal(v.numpy(), before[v.path])} == {"kernel"}
    for step in (0, 10, 55, 100):
        optimizer.iterations.assign(step)
        rates.append(float(optimizer.learning_rate))
    assert rates == pytest.approx([0.01, 0.1, 0.05, 0], abs=1e-6)


def test_class_weights_give_each_class_an_equal_share_of_the_loss(backbones, ingest, tmp_path):
    ingest(write_classes(tmp_path / "in", {"blue": 40, "red": 8}), tmp_path / "records", split="70/30/0")
    job = job_of(str(tmp_path / "records"), backbones["vit"], class_weights=True, batch_size=48)
    batch = next(job.batches(0, 0))
    # The head starts at zero, so each unweighted loss is log 2.
    shares = np.bincount(batch["labels"], job.losses(batch).numpy()) / job.examples
    assert shares == pytest.approx([np.log(2) / 2] * 2, rel=1e-4)


def test_divergence_fails_the_step_and_exports_nothing(records, fitted, tmp_path):
    with pytest.raises(RegraftError, match=r"(?s)is not finite.*--learning-rate"):
        fine_tune(records, Start(fitted), str(tmp_path / "model"), TrainingOptions(learning_rate=1e30))
    assert not (tmp_path / "model").exists()


def test_a_label_out_of_range_fails_before_training(records, fitted, tmp_path):
    shard = str(shutil.copytree(records, tmp_path / "records") / "train-00001-of-00002.tfrecord")
    bad = tf_example.encode({"image/filename": "odd.png", "image/class/label": 3, "image/encoded": b""})
    write_records(shard, [*list(read_records(shard))[1:], bad])
    with pytest.raises(RegraftError, match=r"odd\.png has label 3, but the manifest lists 3 classes"):
        job_of(str(tmp_path / "records"), fitted)


def test_zero_steps_is_a_failure(records, fitted, tmp_path):
    job = job_of(records, fitted)
    job.examples = 0
    with pytest.raises(RegraftError, match="zero steps"):
        train(job, ONE, str(tmp_path), str(tmp_path))


def test_a_start_with_other_labels_is_refused(photos, fitted, ingest, tmp_path):
    ingest(write_classes(shutil.copytree(photos, tmp_path / "in"), {"ant": 5}), tmp_path / "records")
    with pytest.raises(RegraftError, match="knows blue, green, red, but the records hold ant, blue"):
        job_of(str(tmp_path / "records"), fitted)


def test_training_never_opens_the_test_split(records, fitted, tmp_path):
    copy = shutil.copytree(records, tmp_path / "records")
    for shard in copy.glob("test-*"):
        shard.unlink()
    assert train(job_of(str(copy), fitted, epochs=1), ONE, str(tmp_path), str(tmp_path)).steps == 2


class PowerCut(Exception):
    pass


class Watched:
    """Passes everything on to a real job, noting each batch, until the power is cut."""

    def __init__(self, job, lasts=None):
        self.job, self.lasts, self.seen = job, lasts, []

    def __getattr__(self, name):
        return getattr(self.job, name)

    def batches(self, epoch, skip):
        for batch in self.job.batches(epoch, skip):
            if len(self.seen) == self.lasts:
                raise PowerCut
            self.seen.append(batch["inputs"].tobytes())
            yield batch


@pytest.mark.parametrize("augmentation", ["tokens", "crop-flip"])
def test_a_run_cut_within_an_epoch_resumes_with_the_same_examples_and_weights(
    records, fitted, tmp_path, augmentation
):
    def attempt(folder, lasts=None):
        job = Watched(job_of(records, fitted, epochs=2, batch_size=12, augmentation=augmentation), lasts)
        try:
            return job, train(job, ONE, str(tmp_path / folder), str(tmp_path / "logs"), save_every=0)
        except PowerCut:
            return job, None

    (whole, expected), (cut, _), (resumed, position) = attempt("a"), attempt("b", lasts=7), attempt("b")
    assert 0 < len(resumed.seen) < len(whole.seen) / 2
    assert cut.seen + resumed.seen == whole.seen
    assert position == expected
    assert np.array_equal(values(resumed.state), values(whole.state))


def test_state_is_resumed_only_for_the_same_data_labels_and_settings(
    photos, records, backbones, ingest, tmp_path, capsys
):
    # A file in the way fails each run at its very end, which leaves its state behind.
    (tmp_path / "model").touch()

    def resumes(records=records, family="vit", **options):
        options = TrainingOptions(epochs=1, **options)
        with pytest.raises(RegraftError, match="is a file"):
            fine_tune(
                records, Start(backbones[family]), str(tmp_path / "model"), options, str(tmp_path / "work")
            )
        return "Resuming" in capsys.readouterr().err

    ingest(shutil.copytree(photos, tmp_path / "two", ignore=shutil.ignore_patterns("green")), tmp_path / "r2")
    assert not resumes(str(tmp_path / "r2"))
    assert not resumes()
    assert not resumes(learning_rate=0.01)
    assert resumes()
    for state in (tmp_path / "work").rglob("state.npz"):
        state.write_bytes(state.read_bytes()[:1000])
    assert not resumes()


def test_defaults_follow_the_device_and_yield_to_settings(backbones):
    architecture = of_backbone(backbones["dinov2"])

    def decided(gpu, **options):
        chosen = recipe.decide(TrainingOptions(**options), architecture, 3000, from_scratch=False, gpu=gpu)
        return chosen.augmentation, chosen.trainable_blocks, chosen.epochs

    assert decided(gpu=False) == ("tokens", 1, 4)
    assert decided(gpu=True) == ("crop-flip", 3, 20)
    assert decided(gpu=True, preset="fast") == ("crop-flip", 3, 7)
    assert decided(gpu=False, preset="fast", epochs=9, augmentation="crop", trainable_blocks=2) == (
        "crop",
        2,
        9,
    )

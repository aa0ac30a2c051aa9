import functools
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.hungry import HungryJob
from support.image_jobs import ONE_DEVICE, flattened, job_of, take_steps
from support.pictures import speckled, write_classes, write_files
from support.task_parts import extract_features
from support.two_devices import MIRRORED
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import regraft
from regraft import RegraftError
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.model_card import Epoch, Score
from regraft.records import tf_example
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import read_records, write_records
from regraft.settings import ClassifierOptions
from regraft.steps.evaluate import evaluate
from regraft.steps.fine_tune import fine_tune
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.features import fit_classifier
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.train import ImageJob
from regraft.tasks.settings import TaskSettings
from regraft.training.loop import epochs_without_gain, train
from regraft.training.protocol import Devices, Start
from regraft.training.step import Stepper


def two_devices(precision="float32"):
    return Devices(MIRRORED, gpu=False, precision=precision)


@pytest.fixture(scope="module")
def backbones(backbones, one_layer_backbone):
    return backbones | {"keras": one_layer_backbone}


@pytest.fixture(scope="module")
def fit(records, backbones, tmp_path_factory):
    """Returns a model folder with a family's frozen backbone and a fitted head."""

    @functools.cache
    def run(family):
        features, model = (str(tmp_path_factory.mktemp(name)) for name in ("features", "model"))
        extract_features(Extraction(records, backbones[family], features))
        options = ClassifierOptions(classifier="logistic")
        fit_classifier(features, backbones[family], model, options, saved_model=False)
        return model

    return run


@pytest.fixture
def fitted(fit):
    return fit("keras")


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.mark.parametrize(("family", "xla"), [("keras", False), ("keras", True), sweep("dinov2", True)])
@pytest.mark.slow
def test_two_mirrored_devices_give_one_devices_weights(records, fit, family, xla):
    results = []
    for devices in (ONE_DEVICE, two_devices()):
        # An odd batch, and a short last one, divide unevenly between the replicas.
        job = job_of(records, fit(family), devices, batch_size=15, augmentation="none", learning_rate=1e-3)
        job.xla, before = xla, flattened(job.trainable)
        results.append((take_steps(job, devices, 10), flattened(job.trainable)))
    (losses_of_one, weights_of_one), (losses_of_two, weights_of_two) = results
    assert np.abs(weights_of_one - before).max() > 2e-3
    assert np.abs(weights_of_one - weights_of_two).max() < 1e-4
    assert losses_of_two == pytest.approx(losses_of_one, abs=1e-4)


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize(("family", "rate"), [("keras", 3e-2), sweep("vit", 3e-3)])
@pytest.mark.slow
def test_mixed_precision_on_two_devices_learns_and_exports_float32(
    records, backbones, tmp_path, family, rate, precision
):
    options = TaskSettings(epochs=3, batch_size=8, learning_rate=rate, augmentation="crop-flip")
    card = fine_tune(
        records, Start(backbones[family]), str(tmp_path), options, devices=two_devices(precision)
    )
    assert card.history[-1].validation.value > 0.9
    assert "float16" not in keras.saving.load_model(tmp_path / "model.keras").to_json()


@pytest.mark.parametrize("precision", ["float32", "mixed_float16"])
def test_gradients_are_summed_over_replicas_once(precision):
    devices = two_devices(precision)
    job = HungryJob(devices, learning_rate=1e-3)
    stepper = Stepper(job, devices, 10)
    if stepper.scales_loss:
        stepper.optimizer.dynamic_scale.assign(8.0)
    stepper(next(job.batches(0, 0)))
    # The gradient, -7, is clipped to -1, of which Adam's first moment takes a tenth. Two sums double it.
    (moment,) = (v for v in stepper.optimizer.variables if "momentum" in v.name)
    assert moment.numpy() == pytest.approx([-0.1])


def test_a_float16_overflow_skips_the_step_on_every_replica(records, fitted):
    devices = two_devices("mixed_float16")
    job = job_of(records, fitted, devices, augmentation="none")
    stepper, before = Stepper(job, devices, 10), flattened(job.trainable)
    stepper.optimizer.dynamic_scale.assign(2.0**40)
    stepper(next(job.batches(0, 0)))
    assert np.array_equal(flattened(job.trainable), before)
    assert stepper.optimizer.dynamic_scale.numpy() == 2.0**39


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "augmentation"),
    [("dinov2", "tokens"), sweep("dinov2", "patches"), sweep("vit", "crop"), sweep("resnet", "crop")],
)
def test_only_the_top_block_trains_and_every_saved_form_gives_its_outputs(
    records, backbones, tmp_path, family, augmentation
):
    job = job_of(
        records,
        backbones[family],
        augmentation=augmentation,
        batch_size=8,
        learning_rate=3e-4,
        trainable_blocks=1,
    )
    norms = [v for layer in job.network.batch_norms() for v in layer.weights]
    assert len(norms) == (80 if family == "resnet" else 0)
    frozen = [*norms, *(v for layer in job.network.lower_layers(1) for v in layer.weights)]
    top = [v for layer in job.network.backbone.blocks[-1] for v in layer.weights]
    frozen_before, top_before = flattened(frozen), flattened(top)
    take_steps(job, ONE_DEVICE, 6)
    assert np.array_equal(flattened(frozen), frozen_before)
    assert not np.array_equal(flattened(top), top_before)

    job.export(str(tmp_path))
    images = [record.data for record in FORMAT.read_split(records, Manifest.read(records), "validation")]
    spec = job.network.architecture.preprocessing
    saved = keras.saving.load_model(tmp_path / "model.keras")(
        np.stack([center_crop(i, spec) for i in images])
    ).numpy()
    trained = job.validation_logits()[0]
    factor = (saved * trained).sum() / (trained**2).sum()  # the calibration
    np.testing.assert_allclose(saved, factor * trained, atol=2e-3 * np.abs(saved).max())

    served = tf.saved_model.load(str(tmp_path / "saved_model")).signatures["serving_default"](
        image_bytes=images
    )
    np.testing.assert_allclose(served["probabilities"], tf.nn.softmax(saved), atol=0.02)
    assert served["label"].numpy().tolist() == [
        [b"blue", b"green", b"red"][index] for index in saved.argmax(1)
    ]


@pytest.mark.parametrize("from_head", [pytest.param(False, marks=pytest.mark.slow), True])
def test_fine_tuning_learns_what_the_frozen_backbone_cannot_see(ingest, tmp_path, from_head):
    # The classes differ only in their blue channel, to which the backbone's weights start at zero.
    files = {
        f"{label}/{n}.png": speckled([blue, n], (128, 128, blue))
        for label, blue in (("dark", 50), ("light", 200))
        for n in range(60)
    }
    records, backbone = str(tmp_path / "records"), str(tmp_path / "backbone")
    ingest(write_files(tmp_path / "in", files), records, split="40/30/30")
    keras.utils.set_random_seed(0)
    convolution = keras.layers.Conv2D(8, 1, activation="tanh")
    hidden = [keras.layers.Rescaling(1 / 127.5, -1), convolution, keras.layers.GlobalAvgPool2D()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *hidden, keras.layers.Dense(5, activation="softmax")])
    convolution.kernel.assign(convolution.kernel * [[1], [1], [0]])
    model.save(tmp_path / "m.keras")
    strip_head(str(tmp_path / "m.keras"), backbone)

    frozen, tuned = str(tmp_path / "frozen"), str(tmp_path / "tuned")
    extract_features(Extraction(records, backbone, str(tmp_path / "features")))
    fit_classifier(
        str(tmp_path / "features"), backbone, frozen, ClassifierOptions(classifier="auto"), saved_model=False
    )
    options = TaskSettings(epochs=10 if from_head else 5, batch_size=8, learning_rate=0.03)
    fine_tune(records, Start(frozen if from_head else backbone), tuned, options)
    assert evaluate(frozen, records, f"{frozen}-scores").metrics["accuracy"] < 0.7
    assert evaluate(tuned, records, f"{tuned}-scores").metrics["accuracy"] == 1


def test_from_scratch_every_weight_trains_and_batch_norm_forgets_within_the_run(records):
    options = TaskSettings(epochs=100, batch_size=90, image_size=32)  # one step an epoch
    job = ImageJob(records, Start(architecture="resnet18"), options, ONE_DEVICE, "")
    assert len(job.trainable) == 62  # 20 kernels, 20 norms of two weights, and the head's two
    assert len(job.state) == 62 + 40  # and each norm's mean and variance
    assert {layer.momentum for layer in job.network.batch_norms()} == {1 - 30 / 100}
    assert next(job.batches(0, 0))["inputs"].shape == (job.examples, 32, 32, 3)


@pytest.mark.sweep
def test_fifty_steps_from_scratch_score_well_in_inference_mode(ingest, tmp_path):
    manifest = ingest(
        write_classes(tmp_path / "in", {"red": 40, "blue": 40}), tmp_path / "records", split="60/40/0"
    )
    batch_size = -(-manifest.splits["train"].records // 5)
    options = TaskSettings(epochs=10, patience=10, batch_size=batch_size, image_size=32)
    job = ImageJob(
        str(tmp_path / "records"), Start(architecture="resnet18"), options, devices := two_devices(), ""
    )
    take_steps(job, devices, 50)
    assert job.validate().value == 1.0


def test_the_frozen_model_is_kept_when_training_only_harms(records, fitted, photos, tmp_path):
    options = TaskSettings(epochs=30, patience=1, batch_size=8, learning_rate=10.0, weight_decay=0.1)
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


def test_the_rate_warms_up_and_decays_and_only_kernels_have_weight_decay(records, fit):
    job = job_of(records, fit("dinov2"), learning_rate=0.1, weight_decay=1.0)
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
        fine_tune(records, Start(fitted), str(tmp_path / "model"), TaskSettings(learning_rate=1e30))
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
        train(job, ONE_DEVICE, str(tmp_path), str(tmp_path))


def test_a_start_with_other_labels_is_refused(photos, fitted, ingest, tmp_path):
    ingest(write_classes(shutil.copytree(photos, tmp_path / "in"), {"ant": 5}), tmp_path / "records")
    with pytest.raises(RegraftError, match="knows blue, green, red, but the records hold ant, blue"):
        job_of(str(tmp_path / "records"), fitted)


def test_training_never_opens_the_test_split(records, fitted, tmp_path):
    copy = shutil.copytree(records, tmp_path / "records")
    for shard in copy.glob("test-*"):
        shard.unlink()
    assert train(job_of(str(copy), fitted, epochs=1), ONE_DEVICE, str(tmp_path), str(tmp_path)).steps == 2


class Interruption(Exception):
    pass


class InterruptedJob:
    """Wraps a real job, records each batch, and raises after `stop_after` of them."""

    def __init__(self, job, stop_after=None):
        self.job, self.stop_after, self.seen = job, stop_after, []

    def __getattr__(self, name):
        return getattr(self.job, name)

    def batches(self, epoch, skip):
        for batch in self.job.batches(epoch, skip):
            if len(self.seen) == self.stop_after:
                raise Interruption
            self.seen.append(batch["inputs"].tobytes())
            yield batch


@pytest.mark.parametrize(
    ("family", "augmentation"), [sweep("dinov2", "tokens"), sweep("vit", "patches"), ("keras", "crop-flip")]
)
def test_a_run_cut_within_an_epoch_resumes_with_the_same_examples_and_weights(
    records, fit, tmp_path, family, augmentation
):
    def attempt(folder, stop_after=None):
        job = InterruptedJob(
            job_of(records, fit(family), epochs=2, patience=2, batch_size=12, augmentation=augmentation),
            stop_after,
        )
        try:
            return job, train(job, ONE_DEVICE, str(tmp_path / folder), str(tmp_path / "logs"), save_every=0)
        except Interruption:
            return job, None

    (whole, expected), (cut, _), (resumed, position) = attempt("a"), attempt("b", stop_after=7), attempt("b")
    assert 0 < len(resumed.seen) < len(whole.seen) / 2
    assert cut.seen + resumed.seen == whole.seen
    assert (position.history, position.best_epoch) == (expected.history, expected.best_epoch)
    assert np.array_equal(flattened(resumed.state), flattened(whole.state))


@pytest.mark.slow
def test_state_is_resumed_only_for_the_same_data_labels_and_settings(
    photos, records, backbones, ingest, tmp_path, capsys
):
    # A file in the way fails each run at its very end, which leaves its state behind.
    (tmp_path / "model").touch()

    def resumes(records=records, **options):
        options = TaskSettings(epochs=1, **options)
        with pytest.raises(RegraftError, match="is a file"):
            fine_tune(
                records, Start(backbones["keras"]), str(tmp_path / "model"), options, str(tmp_path / "work")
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

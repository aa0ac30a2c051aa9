"""The fit_classifier step: a frozen backbone with a fitted head, as a model folder."""

from regraft import lineage, outputs, progress
from regraft.checkpoints.strip import Backbone
from regraft.errors import RegraftError
from regraft.images import export
from regraft.images.features import Features, read_table
from regraft.images.linear import fit_head
from regraft.images.network import Network
from regraft.images.recipe import measure
from regraft.model_card import Epoch, ModelCard
from regraft.records.examples import Examples
from regraft.records.splitting import TRAIN, VALIDATION
from regraft.settings import ClassifierOptions


def fit_classifier(
    features_folder: str, backbone: str, out: str, options: ClassifierOptions, saved_model: bool = True
) -> ModelCard:
    """`saved_model=False` spares the slow export of a model that is only a start for fine-tuning."""
    features = Features.read(features_folder)
    if Backbone.read(backbone).fingerprint != features.made_from.checkpoint_fingerprint:
        raise RegraftError(
            f"These features came from {features.made_from.checkpoint}, not from this backbone.\n"
            "Give extract_features and fit_classifier the same one."
        )
    train, validation = (read_table(features_folder, split) for split in (TRAIN, VALIDATION))
    if len(set(train.labels)) < 2:
        raise RegraftError("The train split holds only one class. Add examples of at least one more.")
    kind = options.classifier or "svm"
    head = fit_head(train, validation, len(features.labels), kind, options.class_weights, options.seed)
    name = measure(options.class_weights)
    progress.note(f"{kind} with C = {head.c:g}: validation {name} {head.score.value:.4f}")

    network = Network.pretrained(features.architecture, backbone, len(features.labels))
    network.head.set_weights([head.kernel, head.bias])
    used = {"classifier": kind, "c": head.c, "class_weights": options.class_weights}
    made_from = features.made_from.model_copy(
        update={"seed": options.seed, "settings": features.made_from.settings | {"fit_classifier": used}}
    )
    card = ModelCard(
        task=features.task,
        labels=features.labels,
        network=features.architecture.model_dump(),
        made_from=made_from.stamped(),
        history=[Epoch(epoch=0, steps=0, train_loss=None, validation=head.score)],
        best_epoch=0,
        measure=name,
    )
    with outputs.staged(out, ModelCard.FILE) as staging:
        export.write_keras(network, staging)
        if saved_model:
            export.write_saved_model(network, features.labels, staging)
        lineage.record(staging, Examples.read(features_folder).digests(TRAIN, VALIDATION), backbone)
        card.write(staging)
    return card

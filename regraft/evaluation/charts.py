"""The reports' charts."""

import io

from regraft.evaluation import html
from regraft.model_card import ModelCard


def training_curves(card: ModelCard) -> str:
    """Returns the loss and the validation score by epoch, as a data URI."""
    # It takes a second to import, and a frozen model has no curves.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(9.6, 3), layout="constrained")
    loss, measure = figure.subplots(1, 2)
    epochs = [epoch.epoch for epoch in card.history]
    train_loss = {epoch.epoch: epoch.train_loss for epoch in card.history if epoch.epoch}
    loss.plot(list(train_loss), list(train_loss.values()), "o-", color="#b45309", label="training")
    loss.plot(epochs, [e.validation.loss for e in card.history], "o-", color="#1d4ed8", label="validation")
    loss.set(title="Loss", ylim=(0, None))
    measure.plot(epochs, [e.validation.value for e in card.history], "o-", color="#1d4ed8")
    measure.set(title=f"Validation {card.measure}")
    for axes in (loss, measure):
        axes.axvline(card.best_epoch, color="#15803d", linestyle=":", label="kept")
        axes.set(xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    loss.legend(frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return html.data_uri(buffer.getvalue(), "image/png")

"""Ending the training of a classifier whose validation loss has become flat."""

import keras

from tfpipe.training.checkpointer import Logs

_LEAST_WATCHED = 3


class StopWhenFlat(keras.callbacks.Callback):
    """Stops once the latest quarter of the planned epochs has made less than `least_progress`.

    Progress is measured against what the model has gained over a `constant_loss`, so that a weak
    signal is followed as far as a strong one. Near a perfect separation, it is measured against
    the loss that is left. All its state is the history, and so it resumes as it is.
    """

    def __init__(self, least_progress: float, constant_loss: float) -> None:
        super().__init__()
        self._least_progress = least_progress
        self._constant_loss = constant_loss

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        assert logs is not None
        earlier = self.model.history.history.get("val_loss", [])[:epoch]
        losses = [*earlier, logs["val_loss"]]
        watched = max(_LEAST_WATCHED, self.params["epochs"] // 4)
        if len(losses) <= watched:
            return
        best = min(losses)
        progress = min(losses[:-watched]) - best
        scale = min(self._constant_loss - best, best)
        # While nothing is gained, the scale is not positive and the training goes on.
        if progress < self._least_progress * scale:
            self.model.stop_training = True

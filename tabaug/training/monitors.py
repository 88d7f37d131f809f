"""What watches a stage of training, and may end it."""

import copy
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


class Monitor(nn.Module):
    """Does nothing. A subclass keeps its state in buffers, which checkpoints then hold."""

    def averages_of(self, weights: list[Tensor]) -> list[Tensor]:
        """Where the optimiser is to keep a running average of each, if it is."""
        return []

    def after_epoch(self) -> tuple[dict[str, float], bool]:
        """More columns for the epoch's row of the history, and whether to stop."""
        return {}, False

    def finish(self) -> None:
        """Leaves the final weights in the network."""


class EarlyStopping(Monitor):
    """Judges a running average of the weights, which is steadier than the last step's.

    It stops after `patience` epochs without a better validation loss, and keeps the best average.
    """

    def __init__(
        self, network: nn.Module, validation_loss: Callable[[nn.Module], float], patience: int
    ) -> None:
        super().__init__()
        self.weights = [weight.detach() for weight in network.parameters()]
        self.average = copy.deepcopy(network).requires_grad_(False).eval()
        self.averages: dict[Tensor, Tensor] = dict(
            zip(network.parameters(), self.average.parameters(), strict=True)
        )
        self.validation_loss, self.patience = validation_loss, patience
        self.best_weights = nn.Buffer(nn.utils.parameters_to_vector(self.weights))
        self.best_loss = nn.Buffer(torch.tensor(math.inf, dtype=torch.float64))  # stays on the CPU
        self.waited = nn.Buffer(torch.tensor(0))

    def averages_of(self, weights: list[Tensor]) -> list[Tensor]:
        return [self.averages[weight] for weight in weights]

    def after_epoch(self) -> tuple[dict[str, float], bool]:
        loss = self.validation_loss(self.average)
        self.waited.add_(1)
        if loss < self.best_loss:
            self.best_loss.fill_(loss)
            self.waited.zero_()
            self.best_weights.copy_(nn.utils.parameters_to_vector(self.average.parameters()))
        return {"validation_loss": loss}, bool(self.waited >= self.patience)

    def finish(self) -> None:
        _load_weights(self.weights, self.best_weights)


class CrossSelection(EarlyStopping):
    """Also keeps the best average by each of `subset_losses`, which see a part of the holdout.

    The rows outside such a part can score that average without having chosen it. A loss that is NaN,
    as that of no rows is, selects the last epoch.
    """

    def __init__(
        self,
        network: nn.Module,
        validation_loss: Callable[[nn.Module], float],
        patience: int,
        subset_losses: Sequence[Callable[[nn.Module], float]],
    ) -> None:
        super().__init__(network, validation_loss, patience)
        self.subset_losses = subset_losses
        self.subset_weights = nn.Buffer(self.best_weights.repeat(len(subset_losses), 1))
        self.subset_minima = nn.Buffer(self.best_loss.repeat(len(subset_losses)))

    def after_epoch(self) -> tuple[dict[str, float], bool]:
        for index, compute_loss in enumerate(self.subset_losses):
            if not (loss := compute_loss(self.average)) >= self.subset_minima[index]:
                self.subset_minima[index] = loss
                self.subset_weights[index] = nn.utils.parameters_to_vector(
                    self.average.parameters()
                )
        return super().after_epoch()

    def build_network(self, index: int) -> nn.Module:
        """A copy of the network with the weights that `subset_losses[index]` selected."""
        network = copy.deepcopy(self.average)
        _load_weights(list(network.parameters()), self.subset_weights[index])
        return network


def _load_weights(weights: list[Tensor], vector: Tensor) -> None:
    parts = vector.split([weight.numel() for weight in weights])
    for weight, values in zip(weights, parts, strict=True):
        weight.copy_(values.view_as(weight))

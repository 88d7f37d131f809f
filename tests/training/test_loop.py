import pytest
import torch
from torch import nn

from tabaug.settings import Settings
from tabaug.training.batches import TensorBatches
from tabaug.training.monitors import EarlyStopping
from tabaug.training.run import Run
from tabaug.training.stage import Stage


class Mean(nn.Module):
    """Learns the mean of its rows, and returns NaN at one step if asked to."""

    def __init__(self, bad_step=None):
        super().__init__()
        self.value, self.steps, self.bad_step = nn.Parameter(torch.zeros(1)), 0, bad_step

    def forward(self, x):
        self.steps += 1
        return (self.value - x).square().mean() * (torch.nan if self.steps == self.bad_step else 1)


def new_run(**options):
    return Run(Settings(device="cpu", random_state=0, verbose=False, **options))


ONES = TensorBatches(torch.ones(40, 1), batch_size=10)


def test_an_epoch_has_every_row_once_in_even_batches():
    batches = TensorBatches(torch.arange(257), batch_size=256)
    first, second = (rows for (rows,) in batches.epoch(seed=1, skip=0))
    assert (len(first), len(second)) == (129, 128)
    assert sorted(torch.cat([first, second]).tolist()) == list(range(257))
    assert torch.equal(next(batches.epoch(seed=1, skip=1))[0], second)


def test_a_loss_that_is_not_finite_names_its_step():
    with pytest.raises(FloatingPointError, match="step 7 of fit"):
        new_run().train(Stage("fit", epochs=3), Mean(bad_step=7), ONES)


def test_early_stopping_waits_and_restores_the_best_average():
    run, model = new_run(), Mean()
    monitor = EarlyStopping(model, lambda average: abs(average.value.item() - 0.2), patience=3)
    run.train(Stage("fit", epochs=50, learning_rate=0.01), model, ONES, monitor)
    losses = [epoch["validation_loss"] for epoch in run.history]
    assert losses.index(min(losses)) == len(losses) - 4
    assert abs(model.value.item() - 0.2) == min(losses)


def test_a_spent_time_budget_ends_training_after_one_step():
    run, model = new_run(max_time=0), Mean()
    run.train(Stage("fit", epochs=50), model, ONES)
    assert model.steps == 1
    assert [epoch["rows"] for epoch in run.history] == [10]


@pytest.mark.parametrize(
    "losses, factors",
    [
        ([9, 8, 7, 6, 5, 4], [1] * 6),
        ([9, 8, 8, 8, 8, 8, 8], [1, 1, 1, 1, 0.375, 0.1875, 0]),
        ([9, 8, 8.5, 9, 9], [1, 1, 1, 1, 0]),
    ],
)
def test_a_stage_cools_down_on_a_level_loss_and_ends_on_a_rising_one(losses, factors):
    stage, so_far = Stage("finetune", 100, least_gain=0.01), range(1, len(losses) + 1)
    assert [stage.braking(losses[:n], steps_per_epoch=50) for n in so_far] == factors
    assert stage.braking(losses, steps_per_epoch=5) == 1  # too few steps to tell
    assert Stage("finetune", 100).braking(losses, steps_per_epoch=50) == 1

"""The one training loop.

A fit is a fixed sequence of stages. Every step seeds the generator from the run's seed and its own
position, so a checkpoint needs no random state: a resumed fit goes through the same stages, and each
picks up where its file left off. Several ranks go through it in lockstep, by the first one's clock.
"""

import math
import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from hashlib import blake2b
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from tabaug import distributed, tensorfile
from tabaug.guest.draws import borrowed_generators
from tabaug.nn import PackedMLP
from tabaug.settings import Draws, Settings
from tabaug.training.batches import Batches
from tabaug.training.checkpoint import Checkpoints, Progress
from tabaug.training.hardware import choose_device, has_fast_bf16, kernels_for, ordered_sums
from tabaug.training.heap import reused_heap
from tabaug.training.monitors import Monitor
from tabaug.training.stage import Stage
from tabaug.training.step import AdamW, Replayed, train_step

STEPS_BETWEEN_READS = 64  # reading a loss waits for the device


class Run:
    """The device, clock, seed, checkpoints and history that the stages of one fit share.

    `fingerprint` stands for the data and the settings, and is needed only with `checkpoint_dir`.
    """

    def __init__(
        self, settings: Settings, fingerprint: str = "", started: float | None = None
    ) -> None:
        self.device, self.backend = choose_device(settings.device), settings.backend
        self.kernels = kernels_for(settings.backend)
        self.bf16 = settings.precision == "bf16"
        if settings.precision == "auto":
            self.bf16 = has_fast_bf16(self.device)
        self.replays = self.device.type == "cuda" and settings.backend != "faiss"
        self.replays &= distributed.can_be_captured()
        self.on_epoch = settings.on_epoch
        self.verbose = settings.verbose and distributed.rank == 0
        self.max_time = math.inf if settings.max_time is None else settings.max_time
        self.started = monotonic() if started is None else started
        self.seed = _seed(settings.random_state)
        self.checkpoints = None
        if settings.checkpoint_dir is not None:
            self.checkpoints = Checkpoints(settings.checkpoint_dir, fingerprint, self.seed)
            self.seed = self.checkpoints.seed
        self.history: list[dict[str, Any]] = []
        self.corruption_rates: Tensor | None = None
        self._trained: set[Tensor] = set()

    @property
    def deadline(self) -> float:
        return self.started + self.max_time

    @contextmanager
    def within(self, share: float) -> Iterator[None]:
        """Brings the deadline forward, so that the block has that share of the time left."""
        whole = self.max_time
        if whole < math.inf:
            self.max_time -= (1 - share) * max(0, self.deadline - monotonic())
        try:
            yield
        finally:
            self.max_time = whole

    @property
    def first_format(self) -> int:
        """The file format under which the run began. It is older only for a resumed run."""
        return self.checkpoints.first_format if self.checkpoints else tensorfile.FORMAT

    @property
    def n_parameters(self) -> int:
        """The weights trained so far, heads included."""
        return sum(weight.numel() for weight in self._trained)

    def seed_for(self, *position: object) -> int:
        return int.from_bytes(blake2b(repr((self.seed, position)).encode(), digest_size=7).digest())

    def seeded(self, *position: object, rank: int = 0) -> AbstractContextManager[None]:
        """Makes torch's draws follow from `position`. Fits in other threads wait meanwhile."""
        return borrowed_generators(self.seed_for(*position) + rank, self.device)

    @contextmanager
    def _turn(self, *position: object, rank: int = 0) -> Iterator[None]:
        """For a step. The order of sums is a setting that threads share, as the generators are."""
        sums = ordered_sums() if self.device.type == "cuda" else nullcontext()
        with self.seeded(*position, rank=rank), sums:
            yield

    def train(
        self, stage: Stage, objective: nn.Module, batches: Batches, monitor: Monitor | None = None
    ) -> None:
        """Trains the weights of `objective`, a module on the run's device from a batch to a loss."""
        weights: list[Tensor] = [w for w in objective.parameters() if w.requires_grad and w.numel()]
        self._trained.update(weights)
        monitor = monitor or Monitor()
        optimizer = AdamW(
            weights,
            stage.betas,
            stage.weight_decay,
            self.kernels,
            monitor.averages_of(weights),
            stage.averaged_share,
            _packed_layers(objective, stage.whitened_width),
        )
        heap = reused_heap() if self.device.type == "cpu" else nullcontext()
        current = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with torch.enable_grad(), heap, current:
            loop = _Loop(self, stage, objective, optimizer, monitor)
            try:
                self.history += loop.run(batches)
            finally:  # A traceback would keep the graphs alive, and NCCL waits for them to go.
                del loop.step
        objective.eval()


def _packed_layers(objective: nn.Module, most_inputs: int) -> set[Tensor]:
    networks = [module for module in objective.modules() if isinstance(module, PackedMLP)]
    weights = {layer.weight for network in networks for layer in network.layers}
    return {weight for weight in weights if weight.shape[2] <= most_inputs}


def _seed(random_state: int | Draws | None) -> int:
    if random_state is None:
        return distributed.on_first(lambda: secrets.randbits(63))
    if isinstance(random_state, Draws):
        return distributed.on_first(lambda: int.from_bytes(random_state.bytes(8)))
    return int(random_state)


def _is_true(answer: object) -> bool:
    """A tracker's own function may return a handle or a count, which asks for nothing."""
    return (answer.item() if isinstance(answer, np.bool_ | Tensor) else answer) is True


class _Loop:
    """One stage, from its checkpoint to its end."""

    def __init__(
        self, run: Run, stage: Stage, objective: nn.Module, optimizer: AdamW, monitor: Monitor
    ) -> None:
        self.fit, self.stage = run, stage
        self.objective, self.optimizer, self.monitor = objective, optimizer, monitor
        distributed.agree_on(objective.parameters())
        self.state = nn.ModuleDict(
            {"objective": objective, "optimizer": optimizer, "monitor": monitor}
        )
        self.progress = (
            run.checkpoints.restore(stage.name, self.state) if run.checkpoints else Progress()
        )
        # No reference back to the loop: graphs in a cycle would wait for the garbage collector, which
        # could then destroy them in the middle of a later capture.
        step = partial(train_step, self.objective, optimizer, run.bf16)
        replays = run.replays and getattr(objective, "cuda_graph", True)
        self.step = Replayed(step, run.device) if replays else step
        self.deadline = monotonic() + stage.time_share * (run.deadline - monotonic())
        # A tensor kept for each step would fragment a CPU's heap between the step's large blocks.
        self.unread_losses = torch.empty(STEPS_BETWEEN_READS, device=run.device)
        self.unread_row_counts: list[int] = []

    def run(self, batches: Batches) -> list[dict[str, Any]]:
        progress, stage = self.progress, self.stage
        if progress.finished:
            return progress.history
        with tqdm(
            desc=stage.name,
            total=stage.epochs * len(batches),
            initial=progress.epoch * len(batches) + progress.batch,
            unit="step",
            disable=None if self.fit.verbose else True,  # None: only on a terminal
        ) as bar:
            while progress.epoch < stage.epochs and not progress.finished:
                self._epoch(batches, bar)
            bar.total = bar.n  # a stage that stopped early is complete, too
        if not nn.utils.parameters_to_vector(self.optimizer.weights).isfinite().all():
            raise self._diverged(int(self.optimizer.steps))
        self.monitor.finish()
        progress.finished = True
        if self.fit.checkpoints:
            self.fit.checkpoints.save(stage.name, self.state, progress)
        return progress.history

    def _epoch(self, batches: Batches, bar: tqdm) -> None:
        progress, stage, fit = self.progress, self.stage, self.fit
        self.objective.train()
        rate = stage.learning_rate * self._braking(batches)
        self.optimizer.rate.fill_(rate)
        for batch in batches.epoch(fit.seed_for(stage.name, progress.epoch), progress.batch):
            if stage.schedule:
                done = (progress.epoch + progress.batch / len(batches)) / stage.epochs
                self.optimizer.rate.fill_(rate * stage.schedule.factor(done))
            with fit._turn(stage.name, progress.epoch, progress.batch, rank=distributed.rank):
                self.unread_losses[len(self.unread_row_counts)] = self.step(batch)
            self.unread_row_counts.append(len(batch[0]))
            progress.batch += 1
            self.optimizer.between_steps(progress.epoch * len(batches) + progress.batch)
            bar.update()
            late, due = self._alarms()
            if late:
                break
            if due and fit.checkpoints:
                self._read_losses()
                fit.checkpoints.save(stage.name, self.state, progress)
            elif len(self.unread_row_counts) == STEPS_BETWEEN_READS:
                self._read_losses()
        self._read_losses()

        self.objective.eval()
        with fit._turn(stage.name, progress.epoch, "monitor"):
            extras, stop = self.monitor.after_epoch()
        scores = {"loss": progress.loss_sum / progress.rows, **extras}
        bar.set_postfix(scores, refresh=False)
        progress.epoch += 1
        row = {"stage": stage.name, "epoch": progress.epoch, "rows": progress.rows, **scores}
        progress.history.append(row)
        progress.batch, progress.rows, progress.loss_sum = 0, 0, 0.0
        if (tell := fit.on_epoch) is not None:
            stop |= distributed.on_first(lambda: _is_true(tell(dict(row))))
        stop |= not self._braking(batches)
        progress.finished = stop or progress.epoch == stage.last_epoch or self._alarms()[0]

    def _braking(self, batches: Batches) -> float:
        losses = [row.get("validation_loss", row["loss"]) for row in self.progress.history]
        return self.stage.braking(losses, len(batches))

    def _alarms(self) -> Sequence[bool]:
        """Whether time is up, and whether a checkpoint is due."""
        checkpoints = self.fit.checkpoints
        alarms = monotonic() >= self.deadline, checkpoints is not None and checkpoints.is_due()
        if distributed.n_ranks == 1:
            return alarms
        return distributed.from_first(torch.tensor(alarms)).tolist()  # on the CPU: no GPU waits

    def _read_losses(self) -> None:
        sizes, self.unread_row_counts = self.unread_row_counts, []
        if not sizes:
            return
        means = distributed.mean(self.unread_losses[: len(sizes)]).tolist()
        for i, (loss, size) in enumerate(zip(means, sizes, strict=True)):
            if not math.isfinite(loss):
                raise self._diverged(int(self.optimizer.steps) - len(sizes) + i + 1)
            rows = size * distributed.n_ranks
            self.progress.loss_sum += loss * rows
            self.progress.rows += rows

    def _diverged(self, step: int) -> FloatingPointError:
        return FloatingPointError(
            f"the loss stopped being finite at step {step} of {self.stage.name}: "
            "try a lower learning_rate"
        )

"""A folder with a file per stage of training, each replaced atomically."""

from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from torch import Tensor, nn

from tabaug import distributed, tensorfile
from tabaug.messages import warn

SUFFIX = ".checkpoint"
MIN_SECONDS_BETWEEN = 1.0
MAX_SHARE_OF_TIME = 0.02


@dataclass
class Progress:
    """How far a stage has come."""

    epoch: int = 0
    batch: int = 0
    rows: int = 0
    loss_sum: float = 0.0
    finished: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)


class _Saved(NamedTuple):
    format: int
    seed: int
    progress: Progress
    tensors: dict[str, Tensor]


def first_format(folder: str | PathLike[str] | None) -> int:
    """The format under which the run in `folder` began. It goes on with the networks of that one."""
    paths = sorted(Path(folder).glob(f"*{SUFFIX}")) if folder is not None else []
    if not paths:
        return tensorfile.FORMAT
    header, _ = tensorfile.read(paths[-1], "checkpoint")
    return header.get("first_format", header["format"])


class Checkpoints:
    """Saves and restores the stages of one fit, whose data and settings `fingerprint` stands for.

    Only the first rank touches the folder, so the nodes need not share it.

    Format 1's fingerprint cannot be computed any more, so such a file is taken for this fit's if its
    stage and shapes are. Whatever the fit then saves has the fingerprint, and speaks for the folder.

    Attributes:
        seed: that of the fit found in the folder, or else the one given.
        first_format: under which that fit began.
    """

    def __init__(self, folder: str | PathLike[str], fingerprint: str, seed: int) -> None:
        self.folder, self.fingerprint = Path(folder), fingerprint
        self.unmatched: set[Path] = set()  # files of format 1 that no stage has claimed yet
        self.owes_warning = True
        self.seed = distributed.on_first(lambda: self._open(seed))
        self.first_format = distributed.on_first(lambda: first_format(folder))
        self.due_at = 0.0

    def _open(self, seed: int) -> int:
        self.folder.mkdir(parents=True, exist_ok=True)
        for path in self.folder.glob(f"*{SUFFIX}"):
            version, seed = self._read(path)[:2]
            if version == 1:
                self.unmatched.add(path)
            else:
                self.owes_warning = False
        return seed

    def _read(self, path: Path) -> _Saved:
        header, tensors = tensorfile.read(path, "checkpoint")
        try:
            fingerprint, n_ranks = header["fingerprint"], header["ranks"]
            saved = _Saved(
                header["format"], header["seed"], Progress(**header["progress"]), tensors
            )
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged: {error!r}") from error
        if saved.format > 1 and fingerprint != self.fingerprint:
            raise self._other_run()
        if n_ranks != distributed.n_ranks:
            raise ValueError(
                f"checkpoint_dir {self.folder} holds a run on {n_ranks} ranks, and this "
                f"one has {distributed.n_ranks}: launch as many, or give another folder"
            )
        return saved

    def _other_run(self) -> ValueError:
        return ValueError(
            f"checkpoint_dir {self.folder} holds a run with other data or settings: "
            "give another folder, or empty it to start again"
        )

    def _load(self, path: Path, state: nn.Module) -> _Saved | None:
        if not path.exists():
            if self.unmatched:  # stages come in order, so that run never had this one
                raise self._other_run()
            return None
        saved = self._read(path)
        if saved.format == 1:
            saved = saved._replace(tensors=_from_format_1(saved.tensors, state.state_dict()))
        saved.tensors.update(_new_average(saved.tensors, state.state_dict()))
        if _shapes(saved.tensors) != _shapes(state.state_dict()):
            raise self._other_run()
        self.unmatched.discard(path)
        if saved.format == 1 and self.owes_warning:
            self.owes_warning = False
            warn(
                f"checkpoint_dir {self.folder} is from an older tabaug (format 1). It is resumed, as "
                "the shapes of its weights match; whether the data and settings do cannot be checked. "
                "If fine-tuning had begun, it held out other rows, so the score will be too good."
            )
        return saved

    def restore(self, stage: str, state: nn.Module) -> Progress:
        saved = distributed.on_first(lambda: self._load(self.folder / f"{stage}{SUFFIX}", state))
        if saved is None:
            return Progress()
        state.load_state_dict(saved.tensors)
        return saved.progress

    def is_due(self) -> bool:
        return monotonic() >= self.due_at

    def save(self, stage: str, state: nn.Module, progress: Progress) -> None:
        if distributed.rank:
            return
        start = monotonic()
        header = {
            "fingerprint": self.fingerprint,
            "first_format": self.first_format,
            "seed": self.seed,
            "ranks": distributed.n_ranks,
            "progress": asdict(progress),
        }
        tensorfile.write(self.folder / f"{stage}{SUFFIX}", "checkpoint", header, state.state_dict())
        cost = monotonic() - start
        self.due_at = monotonic() + max(MIN_SECONDS_BETWEEN, cost / MAX_SHARE_OF_TIME)


def _from_format_1(saved: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """It counted the steps twice, and had no whitening, which starts afresh."""
    added = {name: fresh[name].cpu() for name in fresh if name.startswith("optimizer.whitenings.")}
    return {name: tensor for name, tensor in saved.items() if name != "monitor.steps"} | added


def _new_average(saved: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """Named methods once kept none, and judged by another loss. Both start from the last weights."""
    average = {
        name: saved[last]
        for name in fresh.keys() - saved.keys()
        if (last := name.replace("monitor.average.", "objective.predictor.")) in saved
    }
    return average and average | {"monitor.best_loss": fresh["monitor.best_loss"].cpu()}


def _shapes(tensors: dict[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in tensors.items()}

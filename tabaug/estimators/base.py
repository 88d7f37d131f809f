"""What the three estimators share: embeddings, attention scores, and saving."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from hashlib import blake2b
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

import tabaug
from tabaug import guest
from tabaug.estimators import legacy, modelfile, suggest
from tabaug.files import PathLike
from tabaug.io.options import Form
from tabaug.messages import warn
from tabaug.nn import Transformer, build
from tabaug.ops import dispatch
from tabaug.recipes import Plan, Recipe, Rows, choose
from tabaug.settings import Draws, Settings
from tabaug.tables import Schema, Table
from tabaug.tables.infrequent import drop_infrequent_categories
from tabaug.tables.kinds import KINDS, KINDS_BY_FORMAT
from tabaug.tables.targets import Targets
from tabaug.training.checkpoint import first_format
from tabaug.training.evaluate import in_chunks
from tabaug.training.hardware import choose_device, kernels_for
from tabaug.training.run import Run

# A run may resume under other values of these.
_NOT_IN_FINGERPRINT = {"verbose", "max_time", "device", "checkpoint_dir", "on_epoch"}
_NOT_IN_FINGERPRINT |= {"encoder"}  # its weights stand for it
# These point to things on the machine that trained the model.
_NOT_SAVED = ("checkpoint_dir", "encoder", "on_epoch")


@dataclass(kw_only=True, repr=False, eq=False)
class TabAugModel(Settings, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base of the estimators. `tabaug.settings.Settings` lists the other keywords.

    Args:
        categorical: names or positions of columns to read as categories, such as integer codes.
        numeric: columns of text to read as numbers: units are dropped, and words are missing.

    Attributes:
        schema_: how each column is read and encoded.
        network_: the trained torch module, which takes `schema_.transform(X)`.
        plan_: the recipe's name and all that it chose, as a dict.
        history_: a row per epoch, with its `stage`, `loss` and the `rows` seen.
        n_parameters_: the weights trained, heads included.
        corruption_rates_: the share of each column's cells that pretraining corrupted, for
            AGATa and SCARF; otherwise None.
        file_form_: where the table lay in the command's training file, for reading later ones.
        metadata_: a dict of your own, saved with the model as JSON. `fit` empties it.
    """

    categorical: Sequence[str | int] | None = None
    numeric: Sequence[str | int] | None = None

    _saved: ClassVar[tuple[str, ...]] = ("n_parameters_", "corruption_rates_")
    """The fitted attributes that are numbers, text or arrays of numbers."""

    def transform(self, X: Any) -> np.ndarray:
        """Each row's embedding, as float32 [N, width]."""
        check_is_fitted(self)
        return self._apply(build.backbone_of(self.network_), X)

    def attention_scores(self, X: Any) -> pd.DataFrame:
        """The attention that each column of each row receives in the last block, as AGATa sees it.

        An ignored column scores 0, and a date the sum over its parts. A row sums to less than 1,
        since [CLS] receives the rest.
        """
        check_is_fitted(self)
        backbone = build.backbone_of(self.network_)
        if not isinstance(backbone, Transformer):
            raise ValueError(
                "this model has no attention: fit with method='agata' or backbone='transformer'"
            )
        scores = self._sum_by_column(self._apply(backbone.attention_scores, X))
        names = [column.name for column in self.schema_.columns]
        return pd.DataFrame(scores, X.index if isinstance(X, pd.DataFrame) else None, names)

    @guest.visit()
    def suggest_labels(self, X: Any, n: int) -> np.ndarray:
        """The positions in `X` of the `n` rows to label next, best first.

        They are rows that the model is in doubt about, and unlike each other. An encoder has no
        doubts, and suggests rows that stand for the rest.
        """
        check_is_fitted(self)
        table = Table.of(X)
        suggest.check_count(n, len(table))
        x, embed = self._encoded(table), partial(self._run, build.backbone_of(self.network_))
        seed = self.random_state if isinstance(self.random_state, Integral) else 0
        return suggest.suggested(x, self._doubts(x), embed, int(n), int(seed) % 2**32)

    def _doubts(self, x: Tensor) -> np.ndarray | None:
        return None

    @guest.visit()
    def save(self, path: PathLike) -> None:
        """Writes the fitted model to one file, for `tabaug.load`. It appears whole or never."""
        check_is_fitted(self)
        schema, arrays = self.schema_.state()
        # The categories can outgrow a safetensors header, so their JSON travels as a tensor.
        arrays["json"] = np.frombuffer(modelfile.to_json(schema).encode(), np.uint8)
        tensors = {f"schema.{name}": torch.tensor(array) for name, array in arrays.items()}
        for name, record in self._records().items():
            tensors |= {f"records.{name}.{k}": torch.tensor(v) for k, v in record._asdict().items()}
        modelfile.write(path, self._header(), tensors | self.network_.state_dict(prefix="network."))

    @guest.visit()
    def export_onnx(self, path: PathLike) -> None:
        """Writes one ONNX file, which takes the raw columns and answers as this model does.

        It is kept only if onnxruntime does give those answers. It needs the extra `onnx`.
        """
        check_is_fitted(self)
        try:
            from tabaug.export import export
        except ModuleNotFoundError as error:
            raise ImportError(
                f"exporting needs {error.name}, which the extra `onnx` installs: "
                "pip install onnx onnxruntime onnxscript. onnxruntime has no build for Python 3.15 "
                "yet: there, save the model, and export it under Python 3.14"
            ) from error
        export(self, path, tabaug.__version__)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the embedding's columns, which do not depend on `input_features`."""
        # scikit-learn passes x0, x1, ... for column labels that are not strings, such as integers.
        names = () if input_features is None else input_features
        if len(names) == getattr(self, "n_features_in_", None) and all(
            re.fullmatch(r"x\d+", str(name)) for name in names
        ):
            input_features = None
        return super().get_feature_names_out(input_features)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's keywords. Those of a fitted `encoder` cannot be tuned, and are omitted."""
        return {k: v for k, v in super().get_params(deep).items() if not k.startswith("encoder__")}

    def set_params(self, **params: Any) -> Self:
        """Refuses `encoder__*`, which would change the encoder that all clones share."""
        if nested := [name for name in params if name.startswith("encoder__")]:
            raise ValueError(
                f"Cannot set {', '.join(nested)}: the encoder is already fitted. Set the parameter "
                "on an estimator without encoder=, or search over the paths of saved encoders, as "
                "in {'encoder': ['small.tabaug', 'large.tabaug']}."
            )
        return super().set_params(**params)

    @property
    def _n_features_out(self) -> int:
        return build.backbone_of(self.network_).width

    def _fit_schema(
        self, *tables: Table | None, labeled_rows: np.ndarray | None = None, times: Any = None
    ) -> Schema:
        """Fit the schema to store. A supervised fit gives the first table's `labeled_rows`."""
        schema = self._infer_schema(*tables, times=times)
        if legacy.is_legacy_run(self.checkpoint_dir):  # Its weights cover every category.
            return schema
        nonempty = [table for table in tables if table is not None and len(table)]
        return drop_infrequent_categories(schema, nonempty, labeled_rows)

    def _infer_schema(self, *tables: Table | None, times: Any = None) -> Schema:
        # A resumed run's weights need the columns as its first format encoded them.
        format_version = first_format(self.checkpoint_dir)
        schema = Schema.fit(
            *tables,
            categorical=self.categorical,
            numeric=self.numeric,
            times=times,
            kinds=KINDS_BY_FORMAT.get(format_version, KINDS),
            z_share=0.0 if format_version == 1 else choose(self).z_share,
        )
        schema.say_ignored()
        return schema

    def _plan(self, recipe: Recipe, rows: Rows, schema: Schema, has_encoder: bool = False) -> Plan:
        plan = recipe.plan(rows, schema.layout, self)
        if unused := recipe.unused(plan, self, has_encoder):
            reason = (
                "The encoder settles the network"
                if has_encoder
                else f"The method is {_name_of(self.method)!r}"
            )
            flags = ", ".join("--" + name.replace("_", "-") for name in unused)
            warn(f"{reason}, so nothing reads", python=f"{', '.join(unused)}.", command=f"{flags}.")
        return plan

    def _start(self, started: float, plan: Plan, *data: Table | Tensor | np.ndarray | None) -> Run:
        """A run that resumes only checkpoints of the same keywords and `data`, given on the CPU."""
        if self.checkpoint_dir is None:
            return Run(self, started=started)
        # Defaults are left out, so that a version with a new keyword still resumes.
        chosen = {
            name: text
            for name, value in self._keywords().items()
            if name not in _NOT_IN_FINGERPRINT
            and (text := modelfile.to_json(value)) != modelfile.to_json(getattr(type(self), name))
        }
        if not isinstance(self.method, str | None):  # Its name does not say what it does.
            chosen["plan"] = modelfile.to_json(asdict(plan))
        digest = blake2b(modelfile.to_json(chosen).encode())
        for part in data:
            if part is None or isinstance(part, Table):
                digest.update(b"-" if part is None else part.digest().encode())
            else:
                digest.update(np.asarray(part).tobytes())
        return Run(self, digest.hexdigest(), started)

    def _keep_schema(self, schema: Schema) -> None:
        # These are no properties, since SHAP sets the names on its copy of an estimator.
        self.schema_, self.n_features_in_ = schema, len(schema.columns)
        if schema.named:
            self.feature_names_in_ = np.array([column.name for column in schema.columns], object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _keep(
        self,
        run: Run,
        recipe: Recipe,
        plan: Any,
        schema: Schema,
        network: nn.Module,
        targets: Targets | None = None,
    ) -> None:
        """Sets the fitted attributes. A fit that fails sooner leaves the old ones."""
        self._keep_schema(schema)
        self.targets_ = Targets() if targets is None else targets
        self.network_, self.file_form_ = build.portable_copy(network, targets), Form()
        self.plan_ = json.loads(modelfile.to_json({"recipe": recipe.name} | asdict(plan)))
        self.history_ = _history(run.history)
        self.n_parameters_ = run.n_parameters
        self.metadata_: dict[str, Any] = {}
        self.corruption_rates_: np.ndarray | None = None
        if run.corruption_rates is not None:
            rates = torch.as_tensor(run.corruption_rates).detach().cpu().double().numpy()
            parts = self._sum_by_column(np.ones_like(rates))
            self.corruption_rates_ = self._sum_by_column(rates) / parts.clip(min=1)

    def _apply(self, function: Callable[[Tensor], Tensor], X: Any) -> np.ndarray:
        """Runs a function of the network on the rows of a table."""
        return self._run(function, self._encoded(X)).numpy()

    def _encoded(self, X: Any) -> Tensor:
        if isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] != self.n_features_in_:
            raise ValueError(  # in the words that scikit-learn asks for
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return encode_later(self.schema_, Table.of(X))

    def _device(self) -> torch.device:
        """The device to predict on: the CPU if the model was trained on one that is absent here."""
        is_absent = self.device != "auto" and not _has_device(torch.device(self.device))
        return choose_device("cpu" if is_absent else self.device)

    def _kernels(self, device: torch.device) -> str:
        """The back end that the user named, unless the model has moved to where it cannot run."""
        if (backend := kernels_for(self.backend)) != "auto":
            try:
                dispatch.load(dispatch.resolve_backend(backend, device))
            except ValueError as error:
                warn(f"The model predicts with backend='auto', since {error}.")
                return "auto"
        return backend

    @guest.visit()
    def _run(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        device = self._device()
        if next(self.network_.parameters()).device != device:
            self.network_.to(device)
        build.use_backend(self.network_, self._kernels(device))
        return in_chunks(function, x, self.network_.row_size, device)

    def _sum_by_column(self, values: np.ndarray) -> np.ndarray:
        """[..., encoded columns] -> [..., columns of the training table]."""
        sums = np.zeros((*values.shape[:-1], self.n_features_in_), values.dtype)
        np.add.at(sums.T, list(self.schema_.sources), values.T)
        return sums

    def _keywords(self) -> dict[str, Any]:
        """The constructor's keywords, in a form that JSON keeps."""
        no_seed = {"random_state": None} if isinstance(self.random_state, Draws) else {}
        return self.get_params(deep=False) | no_seed | {"method": _name_of(self.method)}

    def _header(self) -> dict[str, Any]:
        return {
            "version": tabaug.__version__,
            "estimator": next(cls for cls in _estimators() if isinstance(self, cls)).__name__,
            "keywords": {k: v for k, v in self._keywords().items() if k not in _NOT_SAVED},
            "network": build.describe(self.network_),
            "targets": self.targets_.state(),
            "plan": self.plan_,
            "fitted": {name: getattr(self, name) for name in self._saved},
            "history": self.history_.to_dict("records"),
            "file_form": asdict(self.file_form_),
            "metadata": self.metadata_,
        }

    def _records(self) -> dict[str, Any]:
        """Named tuples of arrays, to be saved beside the weights."""
        return {}

    def _restore_records(self, records: dict[str, dict[str, np.ndarray]]) -> None:
        """Takes each record's fields by its name. An older file has none."""

    def _restore(self, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        arrays = {name: tensor.numpy() for name, tensor in _under("schema.", tensors).items()}
        self._keep_schema(Schema.from_state(json.loads(arrays.pop("json").tobytes()), arrays))
        self.file_form_ = Form.from_state(header["file_form"])
        weights = _under("network.", tensors)
        self.targets_, self.plan_ = Targets.from_state(header["targets"]), header["plan"]
        self.network_ = build.rebuild(
            header["network"], self.schema_.layout, weights, self.targets_
        )
        self.history_, self.metadata_ = _history(header["history"]), header["metadata"]
        for name in self._saved:
            value = header["fitted"][name]
            setattr(self, name, np.array(value) if isinstance(value, list) else value)
        records: dict[str, dict[str, np.ndarray]] = {}
        for key, tensor in _under("records.", tensors).items():
            name, field = key.rsplit(".", 1)
            records.setdefault(name, {})[field] = tensor.numpy()
        self._restore_records(records)

    @guest.visit()
    def __getstate__(self) -> dict[str, Any]:
        """A pickle, too, opens on a machine without the GPU."""
        state = dict(super().__getstate__())
        if "network_" in state:
            state |= {
                "network_": build.portable_copy(self.network_, self.targets_),
                "on_epoch": None,
            }
        return state

    def __sklearn_clone__(self) -> Self:
        """`clone` would empty a fitted encoder, and copy the tracker behind `on_epoch`."""
        shared = {name: vars(self)[name] for name in ("encoder", "on_epoch") if name in vars(self)}
        blank = object.__new__(type(self))
        blank.__dict__ = vars(self) | dict.fromkeys(shared)
        return BaseEstimator.__sklearn_clone__(blank).set_params(**shared)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


@guest.visit()
def load(path: PathLike) -> Any:
    """The estimator that `save` wrote to `path`. Loading runs no code from the file."""
    header, tensors = modelfile.read(path)
    try:
        model = {cls.__name__: cls for cls in _estimators()}[header["estimator"]](
            **header["keywords"]
        )
        model._restore(header, tensors)
    except (LookupError, ArithmeticError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"{path} is damaged, or needs a newer tabaug than {tabaug.__version__} (it was written "
            f"by {header.get('version')}): {error!r}"
        ) from error
    return model


def encode_later(schema: Schema, table: Table) -> Tensor:
    """Encodes rows that `schema` was not learned from, and warns of columns that do not fit it."""
    if table.misfits:
        return torch.from_numpy(schema.transform(table, table.misfits))
    misfits = schema.new_misfits()
    x = schema.transform(table, misfits)
    misfits.say()
    return torch.from_numpy(x)


def _has_device(device: torch.device) -> bool:
    """Whether this machine has `device`. Nothing is allocated, so a full GPU counts as present."""
    if device.type == "cpu":
        return True
    module = getattr(torch, device.type, None)
    if module is None or not module.is_available():
        return False
    return (device.index or 0) < module.device_count()


def _name_of(method: Any) -> str | None:
    """A user's own method is stored by its name alone, so that the file opens without it."""
    if method is None or isinstance(method, str):
        return method
    if isinstance(method, Recipe):
        return f"{type(method).__qualname__}({_name_of(method.method)})"
    if getattr(method, "__name__", "") == "<lambda>":
        return f"<lambda of {', '.join(method.__code__.co_names)}>"
    if isinstance(method, partial):
        return f"{_name_of(method.func)}({method.keywords})"
    return getattr(method, "__qualname__", type(method).__qualname__)


def _estimators() -> tuple[type[TabAugModel], ...]:
    return tabaug.TabAugEncoder, tabaug.TabAugClassifier, tabaug.TabAugRegressor


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _history(epochs: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(epochs, columns=None if epochs else ["stage", "epoch", "rows", "loss"])

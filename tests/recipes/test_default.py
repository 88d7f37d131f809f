"""The default recipe, through the estimators where it can be."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tabaug
from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor, tensorfile
from tabaug.estimators import base, legacy
from tabaug.recipes.default import plan, pool, recipe
from tabaug.training import checkpoint, run
from tabaug.training.examples import Examples
from tests.targets import of_width

SMALL = {"d_model": 16, "n_layers": 2, "pretrain_epochs": 2, "finetune_epochs": 20}
SMALL |= {"learning_rate": 0.01, "random_state": 0}
X = np.random.default_rng(0).normal(size=(400, 4))
Y = X[:, 0] > 0


def fit_pool_by_fold(outputs, y, targets, weight, is_shared=False):
    held = Examples(outputs, y, weight)
    return pool.fit_pool(lambda measure: measure(outputs, y), targets, held, is_shared)


def fit_pool(outputs, y, weight):
    """The final shares and factor, for outputs [families, rows, width] in two folds."""
    by_fold = outputs.transpose(0, 1).unflatten(0, (-1, 2)), y.float().view(-1, 2, 1)
    targets = of_width(outputs.shape[-1])
    found = fit_pool_by_fold(*by_fold, targets, weight.view(-1, 2))
    return found.shares[-1], found.calibration[-1]


@pytest.fixture
def trained(monkeypatch):
    """The batches and the monitor of the last fine-tuning."""
    seen, train = {}, run.Run.train

    def spy(self, stage, objective, batches, monitor=None):
        if stage.name == "finetune":
            seen.update(objective=objective, batches=batches, monitor=monitor)
        train(self, stage, objective, batches, monitor)

    monkeypatch.setattr(run.Run, "train", spy)
    return seen


@pytest.fixture
def every_member(monkeypatch):
    """Keeps the families that earn next to no share."""
    monkeypatch.setattr(recipe, "_without_idle_members", lambda network: network)


def test_it_learns_ranks_the_columns_and_spares_the_one_that_matters(trained):
    model = TabAugRegressor(**SMALL).fit(X[:300], 5 + 2 * X[:300, 2])
    assert model.score(X[300:], 5 + 2 * X[300:, 2]) > 0.95
    assert model.feature_importances_ == pytest.approx([0, 0, 2, 0], abs=0.5)
    assert trained["objective"].importance.tolist() == pytest.approx([0, 0, 4, 0], abs=0.1)


def test_a_member_meets_every_row_but_its_fold_in_an_epoch(trained):
    TabAugRegressor(**SMALL | {"finetune_epochs": 1}).fit(X[:103], X[:103, 0])
    met = torch.cat([y[..., 0] for _, y, _ in trained["batches"].epoch(seed=0, skip=0)])
    held, every = trained["monitor"].held, trained["batches"].examples.y[:, 0].sort().values
    for member, own in enumerate(met.T):
        judged = held.y[held.weight[:, member % 4] > 0, member % 4, 0]
        assert torch.equal(torch.cat([own.unique(), judged]).sort().values, every)


def test_a_fold_has_no_say_in_the_pool_that_scores_it():
    y = torch.randn(500, 2, 1, generator=torch.Generator().manual_seed(0))
    suits = torch.tensor([[0.5, 0], [0, 1]])  # a family suits each fold
    outputs = y[:, :, None] * suits[..., None]
    found = fit_pool_by_fold(outputs, y, of_width(1), torch.ones(500, 2))
    assert found.shares[:2].flatten().tolist() == pytest.approx([0, 1, 1, 0], abs=0.01)


def test_on_random_labels_it_claims_no_skill():
    settings = SMALL | {"d_model": 64, "finetune_epochs": 40}
    draws = np.random.default_rng(1).integers(2, size=(10, 400))  # one's accuracy varies by 0.04
    models = [
        TabAugClassifier(**settings | {"random_state": seed}).fit(X, y)
        for seed, y in enumerate(draws)
    ]
    assert np.mean([model.validation_score_ for model in models]) < 0.56
    assert np.abs([model.predict_proba(X[:, ::-1]) - 0.5 for model in models]).mean() < 0.06


def test_the_pool_prefers_the_better_family_and_undoes_overconfidence():
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 3)
    y = torch.multinomial(logits.softmax(1), 1)[:, 0]
    outputs = torch.stack([torch.randn(5000, 3), logits])
    shares, factor = fit_pool(outputs, y, torch.ones(5000))
    assert shares.tolist() == pytest.approx([0, 1], abs=0.02)
    assert factor.item() == pytest.approx(1, abs=0.06)
    assert fit_pool(2 * logits[None], y, torch.ones(5000))[1].item() == pytest.approx(0.5, abs=0.04)


def test_shares_that_score_a_fold_count_groups_instead_of_rows():
    y, outputs = torch.ones(200, 2, 1), torch.tensor([0.0, 0.1]).expand(200, 2, 2)[..., None]
    held, group_ids = (
        Examples(outputs, y, torch.ones(200, 2)),
        np.arange(400).reshape(2, 200).T // 100,
    )
    shares = pool.fit_pool(
        lambda measure: measure(outputs, y), of_width(1), held, units=group_ids
    ).shares
    assert shares[:, 1].tolist() == pytest.approx([0.5, 0.5, 1], abs=0.05)


def test_the_pool_reads_little_into_a_few_rows():
    outputs = torch.tensor([[[0.0, 1.0]], [[0.0, 1.2]]]).expand(2, 4, 2)
    shares, factor = fit_pool(outputs, torch.ones(4).long(), torch.ones(4))
    assert shares.tolist() == pytest.approx([0.5, 0.5], abs=0.1)
    assert 1 < factor < 1.1


def test_rows_that_judge_every_fold_count_once():
    torch.manual_seed(0)
    outputs, y = torch.randn(40, 1, 3, 1), torch.randn(40, 1, 1)

    def shared_by(n_folds):
        repeated = outputs.repeat(1, n_folds, 1, 1), y.repeat(1, n_folds, 1)
        weight = torch.ones(40, n_folds)
        return fit_pool_by_fold(*repeated, of_width(1), weight, True)

    for two, four in zip(shared_by(2), shared_by(4), strict=True):
        torch.testing.assert_close(two[-1], four[-1])


def test_the_pool_reads_little_into_one_outlier_among_many_rows():
    torch.manual_seed(0)
    y, outputs = 0.1 * torch.randn(1000), torch.zeros(2, 1000, 1)
    y[0], outputs[0, 0] = 20, 1
    assert fit_pool(outputs, y, torch.ones(1000))[0].tolist() == pytest.approx([0.5, 0.5], abs=0.05)


def test_a_validation_set_is_scored_by_the_whole_model_and_frees_every_row_to_train(trained):
    model = TabAugRegressor(**SMALL).fit(X[:300], X[:300, 0], X_val=X[300:], y_val=X[300:, 0])
    assert trained["batches"].n_rows == 300
    rmse = np.sqrt(np.mean((model.predict(X[300:]) - X[300:, 0]) ** 2))
    assert model.validation_score_ == pytest.approx(rmse, rel=1e-4)


def test_weights_set_the_probabilities():
    x, y = np.repeat(X[:200], 2, axis=0), np.tile([0, 1], 200)
    model = TabAugClassifier(**SMALL).fit(x, y, sample_weight=np.where(y, 4, 1))
    assert model.predict_proba(X[200:])[:, 1].mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("freeze", [False, True])
def test_an_encoder_is_fine_tuned_or_frozen(freeze):
    encoder = TabAugEncoder(**SMALL).fit(X)
    model = TabAugClassifier(**SMALL, encoder=encoder, freeze_encoder=freeze).fit(X, Y)
    assert model.score(X, Y) > 0.9
    assert np.allclose(model.transform(X), encoder.transform(X), atol=1e-6) == freeze


def test_a_fitted_ensemble_serves_as_an_encoder_and_survives_a_file(tmp_path):
    x = X.round(1)  # with ties
    first = TabAugClassifier(**SMALL).fit(x, Y)
    first.save(tmp_path / "model.tabaug")
    loaded = tabaug.load(tmp_path / "model.tabaug")
    np.testing.assert_array_equal(loaded.predict_proba(x), first.predict_proba(x))
    second = TabAugRegressor(**SMALL, encoder=loaded, freeze_encoder=True).fit(X, X[:, 1])
    np.testing.assert_allclose(second.transform(x), first.transform(x), atol=1e-6)


@pytest.mark.parametrize("y", [[0, 1], [0, 0, 1, 1, 2], [0, 1] * 10 + [2]])
def test_tiny_tables_learn_even_a_class_of_one_row(y):
    x = np.eye(3)[y]
    model = TabAugClassifier(d_model=32, pretrain_epochs=5, random_state=0).fit(x, y)
    assert model.predict(x).tolist() == y


def test_missing_cells_and_categories_carry_signal():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": np.where(Y, np.nan, X[:, 1]), "b": rng.choice(list("xyz"), 400)})
    y = Y + 2 * (table["b"] == "x").to_numpy()
    assert TabAugClassifier(**SMALL).fit(table, y).score(table, y) > 0.95


def test_sizes_are_honoured():
    model = TabAugClassifier(**SMALL | {"dropout": 0.3, "batch_size": 90, "finetune_epochs": 3})
    backbone = model.fit(X, Y).network_.backbone
    assert (backbone.width, len(backbone.layers), backbone.dropout) == (16, 2, 0.3)
    assert model.history_["stage"].tolist() == ["pretrain"] * 2 + ["finetune"] * 3 + ["imitate"] * 3


@pytest.mark.parametrize(
    ("limits", "max_time", "n_members"),
    [((400, 400), None, 16), ((399, 400), None, 12), ((399, 399), None, 8), ((400, 400), 0, 8)],
)
def test_a_teacher_needs_few_rows_and_time_to_spare(
    every_member, monkeypatch, limits, max_time, n_members
):
    monkeypatch.setattr(plan, "MAX_KERNEL_ROWS", limits[0])
    monkeypatch.setattr(plan, "MAX_TREE_ROWS", limits[1])
    model = TabAugClassifier(**SMALL | {"finetune_epochs": 1}, max_time=max_time).fit(X, Y)
    assert len(model.network_.shares) == n_members


def test_a_family_with_no_share_is_not_kept(monkeypatch):
    y = np.sign(np.sin(12 * X[:, 0]))  # too fine for smooth members
    lean = TabAugRegressor(**SMALL | {"finetune_epochs": 60}).fit(X[:, :1], y)
    monkeypatch.setattr(recipe, "_without_idle_members", lambda network: network)
    whole = TabAugRegressor(**lean.get_params()).fit(X[:, :1], y)
    assert len(lean.network_.shares) < len(whole.network_.shares)
    assert lean.network_.shares[1:].min() > 0
    np.testing.assert_allclose(lean.predict(X[:, 1:2]), whole.predict(X[:, 1:2]), atol=1e-5)
    np.testing.assert_array_equal(lean.transform(X[:, 1:2]), whole.transform(X[:, 1:2]))


def test_the_taught_members_learn(every_member):
    model = TabAugRegressor(**SMALL).fit(X[:100], X[:100, 0], X_unlabeled=X[100:300])
    rows = torch.from_numpy(model.schema_.transform(X[300:]))
    taught = model.network_.members(rows[:, None].expand(-1, 16, -1))[:, 8:, 0].T.detach()
    assert np.corrcoef(X[300:, 0], taught)[0].min() > 0.95


def test_exact_amounts_carry_signal_that_their_neighbours_lack():
    rng = np.random.default_rng(0)
    amounts = rng.integers(100, size=2500)
    x, y = amounts[:, None].astype(float), rng.integers(2, size=100)[amounts]
    model = TabAugClassifier(**SMALL | {"finetune_epochs": 15}).fit(x[:2000], y[:2000])
    assert model.score(x[2000:], y[2000:]) > 0.95


def test_without_pretraining_the_fresh_members_start_the_same(every_member):
    with_it, without = (
        TabAugClassifier(**SMALL | {"pretrain_epochs": epochs, "finetune_epochs": 0}).fit(X, Y)
        for epochs in (2, 0)
    )
    a, b = (model.network_.backbone.layers[0].weight for model in (with_it, without))
    assert torch.equal(a[4:8], b[4:8])
    assert not torch.equal(b[0], b[1])


@pytest.mark.parametrize(
    ("embedding", "families"), [("periodic", [0, 3, 4]), ("linear", [0, 2, 3, 4])]
)
def test_the_families_that_start_from_the_encoder(every_member, monkeypatch, embedding, families):
    monkeypatch.setattr(plan, "DETAILED_ROWS", 0)
    encoder = TabAugEncoder(**SMALL, numeric_embedding=embedding).fit(X)
    model = TabAugClassifier(**SMALL | {"finetune_epochs": 0}, encoder=encoder).fit(X, Y)
    same = model.network_.backbone.layers[0].weight == encoder.network_.layers[0].weight
    assert same.view(5, -1).all(1).nonzero()[:, 0].tolist() == families


def test_a_step_reads_nothing_back(monkeypatch):
    called, step = set(), run.train_step

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            called.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    def recorded(*args):
        with Record():
            return step(*args)

    monkeypatch.setattr(run, "train_step", recorded)
    table = pd.DataFrame({"a": np.where(Y, np.nan, X[:, 1].round()), "b": np.where(Y, "x", "y")})
    TabAugClassifier(**SMALL | {"finetune_epochs": 1}).fit(table, Y)
    assert {"mlp", "embed_cells_backward"} <= called
    assert not called & {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh"}


@pytest.mark.parametrize("keywords, is_cut", [({}, True), ({"patience": 99}, False)])
def test_stages_that_do_not_pay_end_early_unless_told_otherwise(keywords, is_cut):
    x, y = np.split(np.random.default_rng(0).normal(size=(3000, 4)), [3], axis=1)
    model = TabAugRegressor(d_model=8, n_layers=1, random_state=0, **keywords).fit(x, y[:, 0])
    n_epochs = (model.history_["stage"] == "finetune").sum()
    assert (n_epochs < model.plan_["finetune"]["epochs"] / 2) == is_cut


def test_a_run_that_began_in_format_1_keeps_its_columns_and_networks(
    tmp_path, monkeypatch, every_member
):
    rng = np.random.default_rng(0)
    words = rng.choice(["red", "old", "car", "van", "big", "new"], (10_001, 4))
    table = pd.DataFrame({"a": rng.normal(size=10_001), "title": [*map(" ".join, words)]})
    keywords = {"n_layers": 1, "pretrain_epochs": 1, "finetune_epochs": 1, "random_state": 0}
    model = TabAugRegressor(**keywords, checkpoint_dir=tmp_path)
    with monkeypatch.context() as patch:
        for module in base, checkpoint, legacy:
            patch.setattr(module, "first_format", lambda folder: 1)
        expected = model.fit(table, table["a"]).predict(table[:9])
    assert tensorfile.read(tmp_path / "pretrain.checkpoint", "checkpoint")[0]["first_format"] == 1
    np.testing.assert_array_equal(model.fit(table, table["a"]).predict(table[:9]), expected)
    assert model.network_.backbone.layers[0].weight.shape[:2] == (9, 256)
    assert model.schema_.columns[1].kind == "categorical" and not model.schema_.statistics

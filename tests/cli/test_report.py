import re
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from tabaug import TabAugClassifier, TabAugEncoder, TabAugRegressor
from tabaug.cli.report import charts
from tabaug.cli.report import page as report
from tabaug.cli.report.judgement import judgement
from tabaug.tables.targets import Classes, Outcome

SMALL = {"d_model": 8, "n_layers": 1, "n_heads": 2, "pretrain_epochs": 2, "finetune_epochs": 3}
SMALL |= {"method": "agata", "random_state": 0}
HOSTILE = '</title></svg><script>alert("$title")</script>'


class Page(HTMLParser):
    def __init__(self, model, X, y, folder):
        super().__init__()
        self.elements, self.texts = [], []
        report.write_report(model.fit(X, y), X, y, folder / "report.html")
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    @property
    def dots(self):
        """How many of the map's points have each colour."""
        return Counter(a["fill"] for _, a in self.elements if a.get("class") == "row")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"size": rng.normal(size=60), "plan": rng.choice(["a", "b"], 60)})


def test_a_classifier_gets_every_section_and_its_own_numbers(table, tmp_path):
    model, y = TabAugClassifier(**SMALL), np.arange(60) % 3 == 0
    page = Page(model, table, y, tmp_path)
    sections = {"Pretraining", "Fine-tuning", "Fine-tuning: held-out rows", "Map", "Columns"}
    sections |= {"ROC", "Precision against recall", "Thresholds", "Calibration", "Confusion matrix"}
    sections |= {"On held-out rows", "Importances", "cross-entropy", "Brier score"}
    numbers = {f"{model.validation_scores_[name]:.4g}" for name in ("auc", "accuracy", "log_loss")}
    numbers |= {f"{value:.3f}" for value in model.feature_importances_}
    assert sections | numbers | {"size", "numeric", "plan", "categorical"} <= set(page.texts)
    lines = [len(a["points"].split()) for tag, a in page.elements if tag == "polyline"]
    assert lines[-3:] == [2, 3, 3]
    assert page.dots == {charts.COLORS[0]: 40, charts.COLORS[1]: 20}


def test_thresholds_and_the_confusion_matrix_count_the_rows():
    chances = np.array([0.05, 0.15, 0.35, 0.45, 0.75, 0.95])
    y, target = np.array([0, 0, 1, 0, 0, 1]), Classes(np.array(["n", "p"]))
    text = judgement(Outcome(target, y, np.c_[1 - chances, chances], np.ones(6)), "")
    assert "<td>0.3</td><td>66.7%</td><td>50.0%</td><td>100.0%</td><td>50.0%</td>" in text
    assert re.findall(r'middle">(\d)</text>', text.partition("Confusion")[2]) == [*"3111"]


def test_only_uneven_corruption_gets_a_chart(table, tmp_path):
    model = TabAugEncoder(**SMALL | {"method": "scarf"})
    assert "Corruption" not in Page(model, table, None, tmp_path).texts
    model.corruption_rates_ = np.array([0.9, 0.1])
    report.write_report(model, table, None, tmp_path / "uneven.html")
    assert re.search("Corruption.*90%.*10%", (tmp_path / "uneven.html").read_text("utf-8"))


def test_users_text_stays_text_and_nothing_is_fetched(table, tmp_path):
    X = table.assign(**{HOSTILE: np.resize(["<b>", "<img src=x>"], 60)})
    page = Page(TabAugClassifier(**SMALL), X, np.resize([HOSTILE, "é & ü"], 60), tmp_path)
    assert not {tag for tag, _ in page.elements} & {"script", "b", "img", "link"}
    assert not {name for _, attributes in page.elements for name in attributes} & {"src", "href"}
    assert page.texts.count(HOSTILE) >= 4 and "é & ü" in page.texts


def test_an_encoder_needs_no_target(table, tmp_path):
    page = Page(TabAugEncoder(**SMALL | {"method": "tabcontrast"}), table, None, tmp_path)
    assert page.dots == {charts.COLORS[0]: 60}
    assert not {"Importances", "Corruption", "Fine-tuning"} & set(page.texts)


def test_a_regressor_on_a_wide_array_is_sampled_and_shaded(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAP_ROWS", 50)
    X = np.random.default_rng(0).normal(size=(80, 35))
    page = Page(TabAugRegressor(**SMALL | {"method": None}), X, X[:, 0], tmp_path)
    assert page.dots == dict.fromkeys(report.SHADES, 10)
    assert {"RMSE", "Predicted against true", "Residuals"} <= set(page.texts)
    assert "top 30 of 35" in "".join(page.texts)


@pytest.mark.parametrize("n_rows", [2, 40])
def test_a_degenerate_fit_draws_finite_marks(tmp_path, n_rows):
    model = TabAugClassifier(**SMALL | {"pretrain_epochs": 0, "finetune_epochs": 1})
    page = Page(model, np.ones((n_rows, 1)), np.arange(n_rows) % 10, tmp_path)
    assert page.dots.total() == n_rows
    assert not re.search(r"\b(nan|inf)\b", str(page.elements + page.texts))


def test_rows_without_a_label_are_left_off_the_map(table, tmp_path):
    model = TabAugRegressor(**SMALL, missing_labels=[None])
    assert Page(model, table, table["size"].mask(table.index < 10), tmp_path).dots.total() == 50


def test_bars_start_at_a_common_zero():
    boxes = re.findall(r'<rect x="(.*?)".*?width="(.*?)"', charts.bars("abc", [2, 1, -1], "g"))
    assert [(float(x), float(width)) for x, width in boxes] == [(260, 140), (260, 70), (190, 70)]

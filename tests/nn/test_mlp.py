import pytest
import torch

from tabaug.nn import MLP, BlockMLP, Layout


def test_features_hold_no_category_codes_and_flag_missing_numbers():
    model = MLP(Layout(n_numeric=2, cardinalities=(3, 1000), with_missing=(1,)))
    features = model.features(torch.tensor([[0.5, torch.nan, 2, 0], [torch.nan, 4, 1, 999]]))
    assert features[:, :6].tolist() == [[0.5, 0, 1, 0, 0, 1], [0, 4, 0, 0, 1, 0]]
    torch.testing.assert_close(features[:, 6:], model.cells.table[[0, 999]])
    blocks = [block[block >= 0].tolist() for block in model.blocks]
    assert blocks == [[0], [1, 2], [3, 4, 5], list(range(6, 22))]


@pytest.mark.parametrize("columns", [1, 2, 5, 14, 100])
def test_blocks_cover_every_column(columns):
    model = BlockMLP(Layout(columns), d_model=8)
    covered = {start + i for start in model.starts for i in range(model.n_inputs)}
    assert covered == set(range(columns))
    assert model(torch.zeros(3, columns)).shape == (3, 8)

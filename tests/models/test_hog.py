import pytest
import torch

from models.backbones.hog import CELLS, ORIENTATIONS, OrientedGradients

ROWS, COLUMNS = torch.meshgrid(torch.arange(16.0), torch.arange(16.0), indexing="ij")


@pytest.mark.parametrize(
    ("ramp", "orientation"), [(COLUMNS, 0), (ROWS + COLUMNS, 2), (ROWS, 4), (ROWS - COLUMNS, 6)]
)
def test_a_ramp_votes_for_its_own_direction_in_every_cell(ramp, orientation):
    votes = OrientedGradients()(ramp.expand(1, 3, 16, 16) / 32).view(ORIENTATIONS, CELLS**2)
    assert votes.argmax(dim=0).unique().tolist() == [orientation]


def test_inverting_or_dimming_an_image_changes_nothing_and_a_blank_one_is_finite():
    images, features = torch.rand(2, 3, 16, 16), OrientedGradients()
    torch.testing.assert_close(features(0.7 - images / 2), features(images), atol=0.02, rtol=0)
    assert features(torch.zeros(1, 3, 8, 8)).isfinite().all()

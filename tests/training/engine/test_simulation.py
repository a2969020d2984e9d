import pytest
import torch

from ctviewer.training.engine.simulation import add_opacity, simulate_radiograph_style

BACKGROUND = 0.3


@pytest.fixture(autouse=True, params=range(8))
def seed(request):
    torch.manual_seed(request.param)


@pytest.fixture
def image():
    return torch.full((1, 1, 64, 64), BACKGROUND)


@pytest.fixture
def lungs():
    mask = torch.zeros(32, 32)
    mask[6:26, 4:13] = 1
    return mask


def test_add_opacity_only_increases_intensity(image, lungs):
    lesion = add_opacity(image, lungs)
    assert image.min() >= BACKGROUND
    assert image[0, 0, ::2, ::2][lesion > 0.5].mean() > 0.35


def test_add_opacity_stays_inside_lungs(image, lungs):
    lesion = add_opacity(image, lungs)
    assert (image[..., 34:] == BACKGROUND).all()
    assert not lesion[:, 15:].any()


def test_radiograph_style_warps_maps_with_images(lungs):
    maps = lungs[None, None]
    warped_images, warped_maps = simulate_radiograph_style(torch.nn.functional.interpolate(maps, 64), maps)
    assert ((warped_images[..., ::2, ::2] > 0.5) != (warped_maps > 0.5)).float().mean() < 0.05

from unittest.mock import Mock

from ctviewer.training import warm_start
from ctviewer.training.recipes.registry import RECIPES


def test_published_recipe_does_not_open_the_default_model(monkeypatch):
    get_default_model = Mock()
    monkeypatch.setattr(warm_start, "get_default_model", get_default_model)
    monkeypatch.setattr(warm_start, "infer_chest_image_type", Mock(return_value="xray"))
    assert warm_start.select_bundled_initial_model(RECIPES["cov2net"].defaults, Mock(), Mock()) is None
    get_default_model.assert_not_called()

"""The base class of a card's task configurations, and the registry of their tags."""

import importlib
import pkgutil
from typing import Any, ClassVar

from msgspec import Struct, ValidationError

_TASK_PACKAGE = "ctviewer.inference.tasks"
_CONFIG_TYPES: dict[object, type[TaskConfig]] = {}


class TaskConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="task"):
    """The settings and test metrics of one task of a model. A subclass has a `tag` and `@register_task_config`."""

    is_auxiliary: ClassVar[bool] = False
    """Whether the task only supports other models. A model that has no other task cannot be selected."""

    def get_network_arguments(self) -> dict[str, Any]:
        """Return the fields of `NetworkConfig` that this task determines."""
        return {}


def register_task_config[Config: TaskConfig](config_type: type[Config]) -> type[Config]:
    """Let cards contain `config_type`, under its tag."""
    _CONFIG_TYPES[config_type.__struct_config__.tag] = config_type
    return config_type


def get_task_config_type(tag: str) -> type[TaskConfig]:
    """Return the configuration type for `tag`. A task's own module may define it, so those are searched last."""
    if tag not in _CONFIG_TYPES:
        for module in pkgutil.iter_modules(importlib.import_module(_TASK_PACKAGE).__path__, f"{_TASK_PACKAGE}."):
            importlib.import_module(module.name)
    if tag not in _CONFIG_TYPES:
        raise ValidationError(f"unknown task {tag!r}, which may need a newer ctviewer")
    return _CONFIG_TYPES[tag]

"""Resolves the requirements of the selected models' tasks into an ordered list of tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ctviewer.errors import InputError
from ctviewer.inference.models.bundle import ModelBundle
from ctviewer.inference.tasks.task import Task, create_tasks, find_default_provider


@dataclass(frozen=True)
class TaskPlan:
    """The tasks that run on one series."""

    selected_models: tuple[ModelBundle, ...]
    tasks: tuple[Task, ...]
    """Each comes after the tasks that provide its requirements."""

    @property
    def models(self) -> tuple[ModelBundle, ...]:
        """`selected_models`, then the bundled models that provide requirements."""
        models = list(self.selected_models)
        for task in self.tasks:
            if task.model not in models:
                models.append(task.model)
        return tuple(models)

    def get_slice_tasks(self, model: ModelBundle) -> tuple[Task, ...]:
        """Return the tasks that share the slice-wise forward pass of `model`."""
        return tuple(task for task in self.tasks if task.output_names and task.model == model)


def create_task_plan(models: Sequence[ModelBundle], accepts_optional: Callable[[ModelBundle], bool]) -> TaskPlan:
    """Return the plan for `models`. Slice-wise tasks come first, because their results are available sooner.

    A requirement that no task of `models` provides is taken from a bundled model; an optional one only if
    `accepts_optional` is True for that model. Raises InputError if a mandatory requirement has no provider.
    """
    available_tasks = [task for model in models for task in create_tasks(model)]
    visited_tasks: list[Task] = []
    ordered_tasks: list[Task] = []

    def find_providers(requirement: str, is_optional: bool) -> list[Task]:
        if providers := [task for task in available_tasks if task.provides == requirement]:
            return providers
        provider = find_default_provider(requirement)
        if provider is None or (is_optional and not accepts_optional(provider.model)):
            return []
        available_tasks.append(provider)
        return [provider]

    def visit_task(task: Task) -> None:
        if task in visited_tasks:
            return
        visited_tasks.append(task)
        for requirement in (*task.requirements, *task.optional_requirements):
            is_optional = requirement not in task.requirements
            providers = find_providers(requirement, is_optional)
            if not (providers or is_optional):
                raise InputError(f"The model {task.model.name} requires {requirement!r}, which no model provides.")
            for provider in providers:
                visit_task(provider)
        ordered_tasks.append(task)

    for task in sorted(available_tasks, key=lambda task: not task.output_names):
        visit_task(task)
    return TaskPlan(tuple(models), tuple(ordered_tasks))

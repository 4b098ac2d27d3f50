"""Locking a plan with the resolver and back end that the settings choose."""

from dataclasses import replace
from functools import cached_property

from envbuilder.install.conda import Conda, get_conda
from envbuilder.install.installers import Installer, PipInstaller, UvInstaller
from envbuilder.install.pythons import Pythons
from envbuilder.install.toolchain import conda_tools
from envbuilder.lock.conda import CondaLocker
from envbuilder.lock.folder import open_lock
from envbuilder.lock.inputs import inputs_digest
from envbuilder.lock.locking import resolve_plan, split
from envbuilder.lock.loosened import loosened_pins
from envbuilder.lock.model import Lock, Preferences, Resolver
from envbuilder.lock.piptools import PipToolsResolver
from envbuilder.lock.routing import RoutingResolver, with_routed_extensions
from envbuilder.lock.uv import UvResolver
from envbuilder.plan.model import Plan
from envbuilder.project.adapt import for_build
from envbuilder.workflows.planning import Task


class Tools:
    def __init__(self, task: Task) -> None:
        settings, progress = task.context.settings, task.context.progress
        self._settings, self._progress = settings, progress
        uses_pip = settings.installer == "pip"
        compiles = any(d.extension for d in task.question.project.dependencies)
        self.pythons = Pythons(
            settings, progress, task.interpreter, ensurepip=uses_pip, headers=compiles
        )
        self.installer: Installer = (PipInstaller if uses_pip else UvInstaller)(settings, progress)
        self._task = task

    @cached_property
    def conda(self) -> Conda:
        return get_conda(self._settings, self._progress)

    def lock(self, plan: Plan, preferences: Preferences | None = None) -> tuple[Plan, Lock]:
        """Read the plan's stored lock, or resolve. The plan that comes back is the lock's."""
        if plan.lock:
            plan, lock = open_lock(plan, plan.lock)
            return with_routed_extensions(plan, self._settings), lock
        settings, progress, preferences = (
            self._settings,
            self._progress,
            preferences or Preferences(),
        )
        project = self._task.dated(self._task.question, plan.question.wishes.as_of).project
        inputs = inputs_digest(project)
        kind = PipToolsResolver if settings.installer == "pip" else UvResolver
        resolver: Resolver = kind(settings, self.pythons, preferences.pins)
        resolver = RoutingResolver(resolver, settings, preferences.pins)
        program = self.conda.program if plan.question.wishes.backend == "conda" else None
        with progress.step("Resolving"):
            if program:
                locker = CondaLocker(
                    program, resolver, settings, progress, conda_tools, preferences
                )
                plan, lock = locker.lock(plan)
            else:
                plan, lock = split(resolve_plan(plan, resolver, settings, progress))
        if plan.question.wishes.relax:
            lock = replace(lock, relaxed=loosened_pins(for_build(project, plan.build), lock))
        return with_routed_extensions(plan, settings), replace(lock, inputs=inputs)

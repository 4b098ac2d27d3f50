"""Locking a plan with the resolver and back end that the settings choose."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from envbuilder.commands.session import Session
from envbuilder.config.settings import Settings
from envbuilder.install.toolchain import conda_tools
from envbuilder.lockfile.inputs import inputs_digest
from envbuilder.lockfile.lock_files import open_lock
from envbuilder.lockfile.model import Lock, Preferences, Resolver
from envbuilder.lockfile.relaxed import relaxed_pins
from envbuilder.plan.model import Plan
from envbuilder.project.adapt import for_build
from envbuilder.resolve.conda import CondaLocker
from envbuilder.resolve.locking import resolve_plan, split
from envbuilder.resolve.routing import RoutingResolver, with_routed_extensions
from envbuilder.tools.conda import Conda, get_conda
from envbuilder.tools.installers import Installer, PipInstaller, UvInstaller
from envbuilder.tools.pip import PipToolsResolver
from envbuilder.tools.pythons import Pythons
from envbuilder.tools.uv import UvResolver


class Tools:
    """Making one tells the user what the project would send where, and may ask them."""

    def __init__(self, session: Session, tool_settings: Settings | None = None) -> None:
        """`tool_settings` says where Pythons, conda and pip-tools come from, if not as the rest."""
        session.consent.for_project(session.project)
        settings, progress = session.context.settings, session.context.progress
        self._settings, self._progress = settings, progress
        self._tool_settings = tool_settings or settings
        uses_pip = settings.installer == "pip"
        compiles = any(d.extension for d in session.inputs.project.dependencies)
        self.pythons = Pythons(
            self._tool_settings, progress, session.interpreter, ensurepip=uses_pip, headers=compiles
        )
        self.installer: Installer = (PipInstaller if uses_pip else UvInstaller)(settings, progress)
        self._session = session

    @cached_property
    def conda(self) -> Conda:
        return get_conda(self._tool_settings, self._progress)

    def lock(self, plan: Plan, preferences: Preferences | None = None) -> tuple[Plan, Lock]:
        """Read the plan's stored lock, or resolve. The plan that comes back is the lock's."""
        if folder := plan.lock:
            plan, lock = open_lock(plan, folder)
            self._session.consent.for_lock(lock, folder.name)
        else:
            preferences = preferences or Preferences()
            plan, lock = self.resolve(plan, self.resolver(preferences.pins), preferences)
        with self._session.consent.hiding():
            return with_routed_extensions(plan, self._settings), lock

    def resolver(
        self, preferred: tuple[str, ...] = (), on_build: Callable[[str], None] | None = None
    ) -> Resolver:
        if self._settings.installer == "pip":
            return PipToolsResolver(self._settings, self.pythons, preferred, self._tool_settings)
        return UvResolver(self._settings, self.pythons, preferred, on_build)

    def resolve(
        self, plan: Plan, resolver: Resolver, preferences: Preferences
    ) -> tuple[Plan, Lock]:
        settings, progress = self._settings, self._progress
        project = self._session.dated(self._session.inputs, plan.inputs.overrides.as_of).project
        inputs = inputs_digest(project)
        resolver = RoutingResolver(resolver, settings, preferences.pins)
        program = self.conda.program if plan.inputs.overrides.backend == "conda" else None
        with self._session.consent.hiding(), progress.step("Resolving"):
            if program:
                locker = CondaLocker(
                    program, resolver, settings, progress, conda_tools, preferences
                )
                plan, lock = locker.lock(plan)
            else:
                plan, lock = split(resolve_plan(plan, resolver, settings, progress))
        if plan.inputs.overrides.relax:
            lock = replace(lock, relaxed=relaxed_pins(for_build(project, plan.build), lock))
        return plan, replace(lock, inputs=inputs)

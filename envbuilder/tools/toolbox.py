"""The programs that one run uses, as its settings choose them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from envbuilder.catalog.catalog import Catalog
from envbuilder.config.settings import Settings
from envbuilder.lockfile.model import BuildNeeds
from envbuilder.tools.build_fixes import BuildFixes
from envbuilder.tools.pip import PipInstaller, PipToolsResolver
from envbuilder.tools.protocols import Installer, Resolver
from envbuilder.tools.pythons import Interpreter, Pythons
from envbuilder.tools.uv import UvInstaller, UvResolver
from envbuilder.util.progress import Progress

if TYPE_CHECKING:
    from envbuilder.tools.conda import Conda


@dataclass(frozen=True)
class Toolbox:
    """Each program is found, or fetched, when it is first needed."""

    settings: Settings
    catalog: Catalog
    progress: Progress
    interpreter: Interpreter | None = None
    """The Python that `--python` pointed to."""
    compiles: bool = False
    """Whether a Python needs its headers."""
    own_settings: Settings | None = None
    """Says where the programs themselves come from, if not from where the packages do."""

    @cached_property
    def pythons(self) -> Pythons:
        return Pythons(
            self._program_settings,
            self.progress,
            self.interpreter,
            ensurepip=self._uses_pip,
            headers=self.compiles,
        )

    @cached_property
    def installer(self) -> Installer:
        return (PipInstaller if self._uses_pip else UvInstaller)(self.settings, self.progress)

    @cached_property
    def conda(self) -> "Conda":
        from envbuilder.tools.conda import get_conda  # It imports requests, which is slow.

        return get_conda(self._program_settings, self.progress)

    def resolver(
        self, preferred: tuple[str, ...] = (), on_build: Callable[[str], None] | None = None
    ) -> Resolver:
        """Return a resolver that keeps the `preferred` pins where it can."""
        if self._uses_pip:
            return PipToolsResolver(self.settings, self.pythons, preferred, self._program_settings)
        return UvResolver(self.settings, self.pythons, preferred, on_build)

    def build_fixes(self, known: Mapping[str, BuildNeeds] | None = None) -> BuildFixes:
        return BuildFixes(self.progress, known, uses_pip=self._uses_pip)

    @property
    def _uses_pip(self) -> bool:
        return self.settings.installer == "pip"

    @property
    def _program_settings(self) -> Settings:
        return self.own_settings or self.settings

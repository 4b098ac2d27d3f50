"""Locking, installing and verifying, keeping what was there unless all of it works."""

import sys
from concurrent.futures import wait
from dataclasses import dataclass, replace
from pathlib import Path

from envbuilder.commands.resolving import Tools
from envbuilder.commands.session import Session
from envbuilder.config.settings import PYPI
from envbuilder.environment import fingerprints
from envbuilder.environment.guard import install_guard
from envbuilder.environment.record import Fingerprints, Record, lock_to_json, write_record
from envbuilder.environment.replacement import Site
from envbuilder.install import cache, phases, preflight, toolchain
from envbuilder.install.bytecode import Bytecode
from envbuilder.install.permissions import apply_umask
from envbuilder.lockfile.model import Lock
from envbuilder.plan.document import plan_to_json
from envbuilder.plan.model import Candidate, Plan
from envbuilder.plan.planner import plan_for
from envbuilder.resolve.locking import leaving_sources_clean
from envbuilder.resolve.specs import wheel_platform
from envbuilder.resolve.torch_index import TorchIndex, TorchIndexError
from envbuilder.tools.pip import venv_python
from envbuilder.tools.pythons import conda_python
from envbuilder.util.errors import InputError, InstallError, NoFitError
from envbuilder.util.progress import some_of
from envbuilder.util.threads import Threads
from envbuilder.verify.report import Report
from envbuilder.verify.retry import next_candidate
from envbuilder.verify.runner import ProbeJob
from envbuilder.verify.verdict import run_verification

_MORE_ATTEMPTS = 2


@dataclass(frozen=True)
class Built:
    plan: Plan
    report: Report
    record: Record
    restored: bool
    """The new environment failed, and the earlier one is back in its place."""
    saved: Path | None
    """Where the user's things are that could not stay in the environment."""


class Builder:
    def __init__(self, session: Session, prefix: Path, *, described: bool) -> None:
        self._session, self._context, self._progress = (
            session,
            session.context,
            session.context.progress,
        )
        self._tools, self._site, self._prefix = Tools(session), Site(prefix), prefix
        self._described = described
        self._attempts: list[str] = []

    def run(self, plan: Plan, known: Fingerprints) -> Built:
        """`known` has the fingerprints of the request, for the record."""
        with cache.in_use(self._context.settings.cache_dir):
            plan, lock = self._first_lock(plan)
            self._confirm_removals()
            with self._site.building():
                plan, lock, job, report = self._build(plan, lock)
                with Threads() as threads:
                    saving = threads.start(self._bytecode(job.python).save)
                    record = self._record(plan, lock, job, report, known)
                    wait([saving])
                is_at_fault = report.verdict == "failed" and not report.machine_at_fault
                restored = is_at_fault and self._site.replaces
                if not restored:
                    phases.save_lock(plan, lock, self._prefix)
                    write_record(self._prefix, record)
        return Built(plan, report, record, restored, self._site.saved)

    def _confirm_removals(self) -> None:
        """Say what of the user's cannot stay in the new environment, and ask."""
        found = self._site.user_files()
        if not (found.packages or found.displaced):
            return
        lines = [f"Building {self._prefix} again removes what envbuild did not put there."]
        if found.packages:
            packages = dict.fromkeys(f"{p.name} {p.version}" for p in found.packages)
            lines.append(f"- Installed by hand: {some_of(list(packages))}")
        if found.displaced:
            lines.append(f"- Added or edited: {some_of(list(map(str, found.displaced)))}")
        lines.append(f"All of it will be kept in {self._site.free_saved_folder()}.")
        if not self._progress.confirm("\n".join(lines)):
            raise InputError(
                "Nothing was changed.",
                "Keep a package by naming it with --with, or build elsewhere with --prefix.",
            )

    def _build(self, plan: Plan, lock: Lock) -> tuple[Plan, Lock, ProbeJob, Report]:
        """Install and verify, going on to other builds while they may cure a failure."""
        tried: list[Candidate] = []
        job = self._install(plan, lock)
        while True:
            report = self._verify(plan, job)
            tried.append(plan.candidate)
            retry = self._retry(plan, report, tried) if len(tried) <= _MORE_ATTEMPTS else None
            if not retry:
                return plan, lock, job, report
            failure = report.failures[0]
            attempt = (
                f"torch {plan.build} failed {failure.name} on {failure.device}: "
                f"{failure.detail.splitlines()[0]}"
            )
            self._progress.note(f"{attempt}\nTrying torch {retry[0].build} instead.")
            self._site.clear()
            try:
                job = self._install(*retry)
            except InstallError as error:
                self._progress.note(
                    f"torch {retry[0].build} could not be installed. {error.message}"
                )
                self._site.clear()
                return plan, lock, self._install(plan, lock), report
            self._attempts.append(attempt)
            plan, lock = retry

    def _first_lock(self, plan: Plan) -> tuple[Plan, Lock]:
        inputs = self._session.inputs
        try:
            return self._lock(plan)
        except TorchIndexError as error:
            # Neither an index that the user named, nor a lock that they insist on, is swapped.
            request = self._session.request
            if inputs.overrides.torch_index or request.requires_lock:
                raise
            fallback = f"{error.message} Only the builds that PyPI serves were considered."
            self._progress.note(f"{error.message} Planning again with the builds that PyPI serves.")
            try:
                on_pypi = replace(inputs, overrides=replace(inputs.overrides, torch_index=PYPI))
                plan = replace(self._session, inputs=on_pypi).plan()
            except NoFitError as refusal:
                raise InstallError(
                    f"{error.message} None of PyPI's builds can take its place.\n{refusal.message}",
                    "Check the network and proxy, or name a mirror with --torch-index.",
                ) from error
        plan, lock = self._lock(plan)
        return replace(plan, warnings=(fallback, *plan.warnings)), lock

    def _lock(self, plan: Plan) -> tuple[Plan, Lock]:
        """Everything that can fail before the big download."""
        self._progress.note(
            f"torch {plan.build} and Python {plan.python}, for {plan.inputs.machines_text}"
        )
        plan, lock = self._tools.lock(plan)
        if plan.lock and not self._context.settings.offline:
            TorchIndex(plan, wheel_platform(plan), self._context.settings).check_reachable()
        warnings = tuple(preflight.check_system(plan, lock))
        toolchain.check_toolchain(plan, self._prefix)
        base = Path(sys.executable) if lock.conda else self._tools.pythons.get(plan.python)
        python = self._tools.pythons.find(plan.python) or base
        preflight.check_space(
            plan,
            lock,
            self._prefix,
            self._context.settings.cache_dir,
            lambda: phases.is_cached(plan, lock, python, self._tools.installer),
        )
        return replace(plan, warnings=plan.warnings + warnings), lock

    def _retry(
        self, plan: Plan, report: Report, tried: list[Candidate]
    ) -> tuple[Plan, Lock] | None:
        insisted = self._session.request.requires_lock
        candidate = None if insisted else next_candidate(plan, report, tried)
        if not candidate:
            return None
        left = plan.ranking.candidates[plan.ranking.candidates.index(candidate) :]
        ranking = replace(plan.ranking, candidates=tuple(c for c in left if c not in tried))
        following = plan_for(plan.inputs, plan.ranking, candidate, candidate.pythons[0])
        try:
            return self._lock(replace(following, ranking=ranking))
        except (InstallError, NoFitError) as error:
            self._progress.note(f"torch {candidate.build} cannot be tried instead. {error.message}")
            return None

    def _install(self, plan: Plan, lock: Lock) -> ProbeJob:
        prefix, tools = self._prefix, self._tools
        if lock.conda:
            with self._progress.step(
                f"Installing Python and {len(lock.conda.packages) - 1} conda packages"
            ):
                tools.conda.create(lock.conda, prefix, self._context.settings, self._progress)
            python = conda_python(prefix)
            lock = phases.without_installed(lock, prefix)
        else:
            tools.installer.make_venv(tools.pythons.get(plan.python), prefix)
            python = venv_python(prefix)
        with leaving_sources_clean(plan):
            bytecode = self._bytecode(python)
            phases.install_lock(plan, lock, prefix, tools.installer, bytecode, self._progress)
        apply_umask(prefix)
        install_guard(plan, lock, prefix)
        recipe = plan.project.recipe
        return ProbeJob(
            python,
            variables=plan.variables,
            modules=phases.extension_modules(plan, prefix),
            smoke=recipe.smoke if recipe else None,
            source=plan.project.folder,
        )

    def _verify(self, plan: Plan, job: ProbeJob) -> Report:
        context = self._context
        with Threads() as threads:
            # The project's bytecode, which is not needed until torch has been imported.
            threads.start(self._bytecode(job.python).restore)
            return run_verification(
                job,
                context.here,
                plan.inputs.gpus,
                context.catalog,
                self._progress,
                described=self._described,
            )

    def _record(
        self, plan: Plan, lock: Lock, job: ProbeJob, report: Report, known: Fingerprints
    ) -> Record:
        packages = fingerprints.of_packages(self._prefix)
        check = fingerprints.of_check(self._context.here, plan.inputs.gpus, packages)
        return Record(
            plan={**plan_to_json(plan), "attempts": self._attempts},
            lock=lock_to_json(lock),
            report={},
            machines=plan.inputs.machines if self._described else (),
            smoke=job.smoke,
            source=job.source,
            modules=job.modules,
            fingerprints=replace(known, packages=packages),
        ).verified(report.to_json(), check)

    def _bytecode(self, python: Path) -> Bytecode:
        return Bytecode(python, self._context.settings.cache_dir)

"""From a question to a plan."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envbuilder.catalog.model import PLATFORMS, Cap
from envbuilder.machine.model import Access
from envbuilder.plan import alternatives, reasons, rules
from envbuilder.plan.constraints import ProjectConstraints, admits, applies
from envbuilder.plan.model import Candidate, Plan, PlanInputs, Ranking, RefusedError
from envbuilder.plan.ranking import rank
from envbuilder.project.adapt import for_build
from envbuilder.project.model import Change, Dependency, Origin, Project

# The name that a cap's `when` uses for "the project builds an extension".
_EXTENSIONS = "extensions"


def make_plan(inputs: PlanInputs) -> Plan:
    check_systems(inputs)
    ranking = rank(inputs)
    if (
        not ranking.candidates
        and inputs.overrides.relax
        and (loose := alternatives.relaxed(inputs))
    ):
        inputs, ranking = loose, rank(loose)
    if not ranking.candidates:
        raise alternatives.refusal(inputs, ranking)
    best = ranking.candidates[0]
    return plan_for(inputs, ranking, best, best.pythons[0])


def plan_for(inputs: PlanInputs, ranking: Ranking, candidate: Candidate, python: str) -> Plan:
    """Work out everything that follows from taking one candidate with one Python."""
    build, catalog, project_constraints = (
        candidate.build,
        inputs.catalog,
        ProjectConstraints(inputs),
    )
    project = _yield_pins(
        for_build(inputs.project, build), inputs, project_constraints, candidate, python
    )
    wanted = [d for d in project.dependencies if applies(d, inputs.platform, python)]
    limits = [d for d in project.constraints if applies(d, inputs.platform, python)]
    elsewhere = [
        Change(d.origin, "dropped", str(d.requirement), "its marker excludes the target")
        for d in project.dependencies
        if not applies(d, inputs.platform, python)
    ]
    wanted, limits = ([*map(_without_marker, group)] for group in (wanted, limits))

    caps = project_constraints.caps(build.torch)
    due = [cap for cap in caps if _is_due(cap, wanted)]
    overridden = [cap for cap in due if cap.soft and _contradicts(cap, wanted + limits)]
    applied = [cap for cap in due if cap not in overridden]
    pairs = catalog.pairs_of(build.torch)
    overrides = [o for _, gpu in inputs.gpus if (o := rules.gfx_override(build, gpu, catalog))]
    named = {dependency.name for dependency in wanted}
    warnings = [
        *(w for machine in inputs.machines for w in reasons.machine_warnings(inputs, machine)),
        *reasons.build_warnings(inputs, candidate),
        *(
            f"Inferred: {p.package}{p.specifier}."
            for p in pairs
            if p.inferred and p.package in named
        ),
        *(f"The project rules out {c.requirement}, although {c.reason}." for c in overridden),
        *(
            f"{pin} has no wheel for Python {python}; --relax loosens such a pin."
            for pin in project_constraints.lacking_wheels(python)
        ),
        *(note for note in project.notes if not project.recipe or note not in project.recipe.notes),
    ]
    return Plan(
        inputs=inputs,
        ranking=ranking,
        candidate=candidate,
        python=python,
        project=project,
        requirements=tuple(d for d in wanted if not d.extension),
        extensions=tuple(d for d in wanted if d.extension),
        constraints=(
            *(Requirement(f"{pair.package}{pair.specifier}") for pair in pairs),
            *(cap.requirement for cap in applied),
            *(limit.requirement for limit in limits),
        ),
        later_caps=tuple(c for c in caps if c not in due and not _contradicts(c, wanted + limits)),
        changes=(*project.changes, *elsewhere),
        variables={
            **project.variables,
            **({"HSA_OVERRIDE_GFX_VERSION": overrides[0].value} if overrides else {}),
        },
        reasons=(
            *reasons.why_torch(inputs, ranking, candidate),
            *alternatives.limits(inputs, ranking, build),
            reasons.why_python(inputs, project_constraints, candidate, python),
            *(
                f"{cap.requirement}, because {cap.reason}."
                for cap in applied
                if not _within(cap, wanted)
            ),
        ),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def with_specifier(dependency: Dependency, specifier: SpecifierSet) -> Dependency:
    requirement = copy.copy(dependency.requirement)
    requirement.specifier = specifier
    return replace(dependency, requirement=requirement)


def check_systems(inputs: PlanInputs) -> None:
    first = inputs.machines[0]
    for machine in inputs.machines:
        if machine.musl:
            raise RefusedError(
                "The machine uses musl (as Alpine does), and every torch wheel needs glibc.",
                "Use a system or base image with glibc, such as Debian or Ubuntu.",
            )
        if machine.access is Access.BROKEN and not machine.gpus and not inputs.overrides.variant:
            raise RefusedError(
                f"The GPU cannot be identified. {' '.join(machine.problems)}",
                "Mend the driver, or name the GPU with --gpu (`--gpu none` for the CPU alone).",
            )
        if machine.platform not in PLATFORMS:
            raise RefusedError(
                f"envbuild knows no torch builds for {machine.platform}.",
                f"The platforms are {', '.join(PLATFORMS)}.",
            )
        if machine.platform != first.platform:
            raise RefusedError(
                f"{first.label} ({first.platform}) and {machine.label} ({machine.platform}) "
                "cannot share a build, since a wheel is for one platform.",
                "Build one environment for each.",
            )


def _yield_pins(
    project: Project,
    inputs: PlanInputs,
    project_constraints: ProjectConstraints,
    candidate: Candidate,
    python: str,
) -> Project:
    """Rewrite the pins that `--torch`, `--python` or `--relax` overrule."""
    torch = candidate.build.torch
    needs = {
        (pin.name, pin.origin): needed for pin, needed in project_constraints.clashes(torch, python)
    }
    changes: list[Change] = []

    def rewritten(dependencies: tuple[Dependency, ...]) -> Iterator[Dependency]:
        for dependency in dependencies:
            if needed := needs.get((dependency.name, dependency.origin)):
                why = "" if dependency.name == "torch" else f", which torch {torch} needs"
                text = str(dependency.requirement)
                changes.append(Change(dependency.origin, "rewritten", text, f"now {needed}{why}"))
                dependency = with_specifier(dependency, Requirement(needed).specifier)
            yield dependency

    dependencies = tuple(rewritten(project.dependencies))
    constraints = tuple(rewritten(project.constraints))
    if not admits(project.python, python):
        origin = project.python_origin or Origin(project.file or project.name)
        changes.append(Change(origin, "rewritten", f"python{project.python}", f"now {python}"))
    return replace(
        project,
        dependencies=dependencies,
        constraints=constraints,
        changes=(*project.changes, *changes),
    )


def _without_marker(dependency: Dependency) -> Dependency:
    if dependency.requirement.marker is None:
        return dependency
    requirement = copy.copy(dependency.requirement)
    requirement.marker = None
    return replace(dependency, requirement=requirement)


def _is_due(cap: Cap, wanted: list[Dependency]) -> bool:
    """Whether the project's own lines already show that the cap applies."""
    when = cap.when
    if when is None:
        return True
    if when.name == _EXTENSIONS:
        return any(dependency.extension for dependency in wanted)
    return any(
        d.name == when.name and d.requirement.specifier.is_subset(when.specifier) for d in wanted
    )


def _within(cap: Cap, dependencies: list[Dependency]) -> bool:
    return any(
        d.name == cap.requirement.name
        and d.requirement.specifier.is_subset(cap.requirement.specifier)
        for d in dependencies
    )


def _contradicts(cap: Cap, dependencies: list[Dependency]) -> bool:
    return any(
        d.name == cap.requirement.name
        and d.requirement.specifier.is_disjoint(cap.requirement.specifier)
        for d in dependencies
    )

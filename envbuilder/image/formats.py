"""What each format adds to the shared files, and how it is used."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from envbuilder.catalog.model import numbers
from envbuilder.image.contents import constraints_url
from envbuilder.image.drivers import served_ids
from envbuilder.image.limits import carried_variables
from envbuilder.image.model import DATA, Files, Image
from envbuilder.image.userdata import user_data
from envbuilder.machine.model import Machine
from envbuilder.plan.model import Plan
from envbuilder.plan.rules import system_objections
from envbuilder.util.errors import InputError
from envbuilder.util.files import read_toml
from envbuilder.util.templating import render

_AWS_INSTANCE = re.compile(r"[a-z][a-z0-9-]*\.\w+")


@dataclass(frozen=True)
class Format:
    files: Callable[[Image, Plan], Files]
    command: str
    """To run in the image's folder."""


def _entries(image: Image) -> list[str]:
    """Return the top level of the shared files."""
    return sorted({path.partition("/")[0] for path in image.files})


def _base(bases: list[dict[str, str]], image: Image, plan: Plan, builder: str) -> str:
    """Return the first base on which the lock installs and torch loads."""
    inputs = plan.inputs
    for base in bases:
        system = Machine(inputs.platform, glibc=base["glibc"])
        objections = system_objections(plan.build, system, inputs.catalog)
        if numbers(base["glibc"]) >= numbers(image.glibc) and not any(objections):
            return base["name"]
    raise InputError(
        f"The lock is for glibc {image.glibc}, and no base for {builder} with that or later runs "
        f"torch {plan.build} on {inputs.machines_text}.",
        f"Use --glibc {bases[0]['glibc']} or older. Such a lock installs on newer systems too.",
    )


def _dockerfile(image: Image, plan: Plan) -> Files:
    variables = carried_variables(plan)
    for name, value in variables.items():
        if not value.isprintable():
            raise InputError(
                f"A Dockerfile cannot set {name}: its value is not one line of text.",
                "Keep the value on one line.",
            )
    text = render(
        "image/Dockerfile",
        image=image,
        base=_base(read_toml(DATA / "bases.toml")["containers"], image, plan, "the Dockerfile"),
        entries=_entries(image),
        nvidia=bool(plan.inputs.gpus) and plan.build.accelerator == "cuda",
        variables={"UV_CONSTRAINT": constraints_url(image.root), **variables},
    )
    return {"Dockerfile": text.encode()}


def _packer(image: Image, plan: Plan) -> Files:
    aws = read_toml(DATA / "bases.toml")["aws"]
    served = served_ids(plan)
    with_driver = [base for base in aws["bases"] if base["id"] in served]
    base = _base(with_driver or aws["bases"], image, plan, "Packer")
    labels = (machine.label for machine in plan.inputs.machines)
    instances = [label for label in labels if label in plan.inputs.catalog.instances]
    text = render(
        "image/aws.pkr.hcl",
        image=image,
        build=str(plan.build),
        aws=aws,
        base=base.format(architecture=aws["architectures"][plan.inputs.platform]),
        instance=next(filter(_AWS_INSTANCE.fullmatch, instances), None),
        entries=_entries(image),
    )
    return {"aws.pkr.hcl": text.encode()}


FORMATS = {
    "shell": Format(lambda image, plan: {}, "sudo bash bootstrap.sh --reboot"),
    "dockerfile": Format(_dockerfile, "docker build --tag {name} ."),
    "cloud-init": Format(
        lambda image, plan: user_data(image),
        "aws ec2 run-instances --user-data fileb://user-data.gz ...",
    ),
    "packer": Format(_packer, "packer init . && packer build -var region=REGION ."),
}


def all_files(image: Image, plan: Plan) -> Files:
    files = dict(image.files)
    for name in image.options.formats:
        files |= FORMATS[name].files(image, plan)
    return files

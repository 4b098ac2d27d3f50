from pathlib import Path

import pytest

from envbuilder.machine.names import match_gpu
from envbuilder.util.errors import InputError


def outcome(name, catalog):
    try:
        return match_gpu(name, catalog).target
    except InputError as error:
        return "ambiguous" if "could be" in error.message else "unknown"


def misread(names, catalog):
    """Every name that does not give its target, with what it gives."""
    return {name: found for name, target in names if (found := outcome(name, catalog)) != target}


def test_names_as_they_are_really_written(catalog):
    _, *lines = (Path(__file__).parent / "data/names.txt").read_text().splitlines()
    rows = (line.split(": ") for line in lines)
    names = [(name, target) for target, cell in rows for name in cell.split(" | ")]
    assert misread(names, catalog) == {}


def test_every_model_in_the_catalog(catalog):
    names = [(model.name, model.target) for model in catalog.gpus]
    assert misread(names, catalog) == {"GeForce GT 730": "ambiguous"}


def test_the_gpu_of_every_instance_type(catalog):
    assert misread({(gpu.name, gpu.target) for gpu in catalog.instances.values()}, catalog) == {}


def test_no_name_of_a_pci_device_gives_another_chip(catalog):
    names = {(model.name, model.target) for model in catalog.nvidia_devices.values()}
    wrong = {n for n, found in misread(names, catalog).items() if found[0].isdigit()}
    # A rare Kepler board has each of these names too, and detection tells it by its id.
    assert wrong == {"GeForce GT 1030", "GeForce GTX 750 Ti"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RTX 6000", ["Quadro RTX 6000", "RTX 6000 Ada", "RTX PRO 6000 Blackwell"]),
        ("RTX 4000", ["(7.5)", "(8.9)", "(12.0)"]),
        ("RTX 2000", ["(8.9)", "(12.0)"]),
        ("GeForce GT 730", ["(3.0)", "(3.5)"]),
        ("titan x", ["(5.2)", "(6.1)"]),
        ("680m", ["GTX 680M", "Radeon 680M"]),
        ("m4", ["Tesla M4", "Apple silicon"]),
    ],
)
def test_an_ambiguous_name_lists_what_it_could_be(catalog, name, options):
    with pytest.raises(InputError, match="could be") as caught:
        match_gpu(name, catalog)
    assert [option for option in options if option not in caught.value.message] == []


@pytest.mark.parametrize(
    "name",
    ["GeForce 6800", "NVIDIA 7600", "AMD A10", "Quadro 6000", "Radeon 1080", "RTX 9070", "gtx 580",
     "rtx", "NVIDIA Graphics Device", "", "86"],
)  # fmt: skip
def test_a_name_that_only_resembles_a_model_is_unknown(catalog, name):
    assert outcome(name, catalog) == "unknown"


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("gtx 3090", "GeForce RTX 3090"),
        ("rtx 4090 ti", "GeForce RTX 4090"),
        ("mi300", "Instinct MI300X"),
        ("7900", "Radeon RX 7900 XTX"),
        ("2x a100", "A100"),
        ("h1000", "H100"),
        ("voodoo", "nvidia-smi -L"),
    ],
)
def test_an_unknown_name_gets_suggestions(catalog, name, suggestion):
    with pytest.raises(InputError) as caught:
        match_gpu(name, catalog)
    assert suggestion in caught.value.hint


@pytest.mark.parametrize(
    ("name", "vendor"),
    [("apple", "apple"), ("M2 Max", "apple"), ("Apple M4", "apple"), ("Intel Arc A770", "intel")],
)
def test_vendors_without_targets(catalog, name, vendor):
    assert match_gpu(name, catalog).vendor == vendor


def test_the_closest_model_lends_its_name(catalog):
    assert match_gpu("3060", catalog).name == "GeForce RTX 3060"
    assert match_gpu("3060 mobile", catalog).name == "GeForce RTX 3060 Laptop"

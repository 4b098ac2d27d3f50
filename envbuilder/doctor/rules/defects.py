"""The causes of the defects that verification found in the environment's files."""

from envbuilder.catalog.catalog import Catalog
from envbuilder.doctor.evidence.model import Evidence
from envbuilder.doctor.rules.clues import Clue, Conclusions


def broken_installation(evidence: Evidence, catalog: Catalog) -> Conclusions:
    for defect in evidence.defects("moved"):
        yield Clue("moved_environment", defect.detail, 90)
    for defect in evidence.defects("unmet"):
        yield Clue("missing_requirement", defect.detail, 90)
    for defect in evidence.defects("damaged"):
        yield Clue("damaged_install", defect.detail, 92)
    for defect in evidence.defects("glibc"):
        yield Clue("glibc_too_old", defect.detail, 92)


def missing_gpu_code(evidence: Evidence, catalog: Catalog) -> Conclusions:
    """Name the library that has no code for a GPU, unless torch itself has none either."""
    defects = evidence.defects("no code")
    if any(defect.part == "torch" for defect in defects):
        return
    for defect in defects:
        if defect.part == "cuDNN":
            yield Clue("cudnn_dropped_arch", defect.detail, 85)
        elif defect.part != "cuBLAS":
            yield Clue("extension_no_gpu_code", defect.detail, 84)


RULES = (broken_installation, missing_gpu_code)

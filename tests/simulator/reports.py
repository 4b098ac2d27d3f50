"""Views of a report's JSON."""


def devices(report, name, status):
    """Return where the named check ended with this status."""
    checks = report["checks"]
    return [c["device"] for c in checks if c["name"] == name and c["status"] == status]


def problems(report):
    """Return the status and the problem of each check that has one, by name and device."""
    checks = report["checks"]
    return {(c["name"], c["device"]): (c["status"], c["problem"]) for c in checks if c["problem"]}


def detail(report, name):
    return next(check["detail"] for check in report["checks"] if check["name"] == name)

"""Comparing what a release offered with what is offered today. Additions are no loss."""


def losses(old, new, path=""):
    """Yield what `new` has removed or changed. It may add keys, and items to lists."""
    if isinstance(old, dict):
        for key, value in old.items():
            if key in new:
                yield from losses(value, new[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(old, list):
        yield from (f"{path} has lost {item}" for item in old if item not in new)
    elif old != new:
        yield f"{path} was {old}, and is {new}"


def json_losses(old, new):
    """Yield the keys that are gone or have another type."""
    for path, types in old.items():
        if path not in new:
            # A list of texts may be empty, as when a warning no longer applies.
            if types == "object" or not path.endswith("[]"):
                yield f"{path} is gone"
        elif types != "null" and not set(new[path].split()) <= set(types.split()):
            yield f"{path} was {types}, and is {new[path]}"

"""Describing `envbuilder.api`. Run as a script, it prints the description as JSON."""

import inspect
import json
import types
import typing

from envbuilder import api


def describe_api():
    return {name: _describe(getattr(api, name)) for name in api.__all__}


def _describe(value):
    if inspect.isfunction(value):
        return {"function": _signature(value)}
    if issubclass(value, dict):
        hints = typing.get_type_hints(value)
        keys = {key: _alternatives(hint) for key, hint in hints.items()}
        return {"keys": keys, "required": sorted(value.__required_keys__)}
    if issubclass(value, Exception):
        parents = [name for name in api.__all__ if getattr(api, name) in value.__mro__[1:]]
        facts = {key: getattr(value, key) for key in ("kind", "exit_code") if hasattr(value, key)}
        return {"error": {"parents": parents, **facts}}
    methods = inspect.getmembers(value, inspect.isfunction)
    return {"methods": {name: _signature(method) for name, method in methods if name[0] != "_"}}


def _signature(function):
    hints = typing.get_type_hints(function)
    parameters = {}
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        facts = {"kind": parameter.kind.description}
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            facts["position"] = position
        if parameter.default is not parameter.empty:
            facts["default"] = repr(parameter.default)
        if name in hints:
            facts["accepts"] = _alternatives(hints[name])
        parameters[name] = facts
    return {"parameters": parameters, "returns": _alternatives(hints["return"])}


def _alternatives(hint):
    """Return the types that a hint allows, spelt alike on every Python and without modules."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return sorted(name for argument in arguments for name in _alternatives(argument))
    if origin is typing.Literal:
        return sorted(map(repr, arguments))
    if origin:
        inner = ", ".join(" | ".join(_alternatives(argument)) for argument in arguments)
        return [f"{origin.__name__}[{inner}]"]
    return ["None" if hint in (None, types.NoneType) else hint.__name__]


if __name__ == "__main__":
    print(json.dumps(describe_api()))

"""Conda's `environment.yml`."""

import re
from collections.abc import Iterator

import yaml

from envbuilder.project.draft import Draft, Line, bad_line, quoted
from envbuilder.project.model import Origin
from envbuilder.project.requirement import plain
from envbuilder.util.errors import did_you_mean
from envbuilder.util.schema import VARIABLE_NAME

MAX_NODES = 100_000
MAX_DEPTH = 20

# The base loader leaves every scalar as text, so that 3.10 stays 3.10.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_SELECTOR = re.compile(r"sel\((\w+)\)")
# These decide which programs and libraries run, which is not for a project's file to say.
_PROTECTED = re.compile(
    r"PATH|ENV|BASH_ENV|PS\d|PROMPT_COMMAND|(LD|DYLD|PIP|UV|CONDA)_.*|PYTHONHOME"
)


def read_environment(text: str, name: str, draft: Draft) -> tuple[list[Line], list[Line]]:
    """Return the lines for conda and the lines for pip. The rest goes into the draft."""
    reader = _Reader(name, draft)
    reader.read(_compose(text, name))
    return reader.conda, reader.pip


def _compose(text: str, name: str) -> yaml.Node | None:
    text = text.replace("\u00a0", " ").expandtabs(2)
    try:
        _check_size(yaml.parse(text, _LOADER), name)
        root: yaml.Node | None = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        origin = Origin(name, error.problem_mark.line + 1 if error.problem_mark else 0)
        raise bad_line(origin, f"not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        cause = f"not valid YAML: {str(error).splitlines()[0]}"
        raise bad_line(Origin(name), cause, "Correct the file.") from None
    return root


def _check_size(events: Iterator[yaml.Event], name: str) -> None:
    """Count nodes as if aliases were copies, before anything is built."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in events:
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        else:
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, total))
            total += 1
        if total > MAX_NODES or len(opened) > MAX_DEPTH:
            raise bad_line(
                Origin(name, event.start_mark.line + 1 if event.start_mark else 0),
                f"the file expands to over {MAX_NODES:,} entries or {MAX_DEPTH} levels",
                "Write the packages as a plain list, without aliases.",
            )


class _Reader:
    def __init__(self, name: str, draft: Draft) -> None:
        self._name = name
        self._draft = draft
        self.conda: list[Line] = []
        self.pip: list[Line] = []

    def read(self, root: yaml.Node | None) -> None:
        for key, node in self._pairs(root, "the file") if root else []:
            name = key.text.lower()
            if name == "dependencies":
                for entry in self._entries(node, name):
                    self._dependency(entry)
            elif name == "pip":  # Indented too little, and still clear.
                self.pip += map(self._line, self._entries(node, name))
            elif name == "channels":
                self._channels([self._line(entry) for entry in self._entries(node, name)])
            elif name == "variables":
                self._variables(node)
            elif name == "prefix":
                reason = "it is a folder on the author's machine"
                text = f"prefix: {self._line(node).text}"
                self._draft.change(key.origin, "dropped", text, reason)
            elif name != "name":
                self._unknown(key)

    def _unknown(self, key: Line) -> None:
        if did_you_mean(key.text, ["dependencies"], ""):
            raise bad_line(
                key.origin, f"{quoted(key.text)} is not a key", "Did you mean dependencies?"
            )
        self._draft.change(key.origin, "dropped", key.text, "conda does not read this key either")

    def _dependency(self, node: yaml.Node) -> None:
        if not isinstance(node, yaml.MappingNode):
            self.conda.append(self._line(node))
            return
        for key, value in self._pairs(node, "an entry"):
            selector = _SELECTOR.fullmatch(key.text)
            if key.text.lower() == "pip":
                self.pip += map(self._line, self._entries(value, "pip"))
            elif selector and selector[1] in ("linux", "unix"):
                self.conda.append(self._line(value))
            elif selector:
                reason = f"it is for {selector[1]} only, and selectors are read as on Linux"
                self._draft.change(key.origin, "dropped", self._line(value).text, reason)
            else:
                hint = "Write a version after an equals sign, as in numpy=1.24."
                raise bad_line(key.origin, f"{quoted(key.text)} is followed by a colon", hint)

    def _channels(self, channels: list[Line]) -> None:
        for line in channels:
            if line.text.lower() not in ("conda-forge", "nodefaults"):
                reason = "packages come from conda-forge, or the channel given by --conda-channel"
                self._draft.change(line.origin, "dropped", f"channel {line.text}", reason)

    def _variables(self, node: yaml.Node) -> None:
        for key, value in self._pairs(node, "variables"):
            text = self._line(value).text
            if not VARIABLE_NAME.fullmatch(key.text) or not text.isprintable():
                raise bad_line(key.origin, f"{quoted(key.text)} cannot be set as a variable")
            if _PROTECTED.fullmatch(key.text.upper()):
                reason = "it would change which programs and libraries the environment uses"
                self._draft.change(key.origin, "dropped", key.text, reason)
            else:
                self._draft.variables[key.text] = text

    def _pairs(self, node: yaml.Node, what: str) -> list[tuple[Line, yaml.Node]]:
        if node.value and not isinstance(node, yaml.MappingNode):
            raise bad_line(self._origin(node), f"{what} must hold `key: value` lines")
        return [(self._line(key), value) for key, value in node.value]

    def _entries(self, node: yaml.Node, what: str) -> list[yaml.Node]:
        if node.value and not isinstance(node, yaml.SequenceNode):
            raise bad_line(
                self._origin(node), f"{what} must be a list", "Begin each entry with `- `."
            )
        return [entry for entry in node.value if entry.value]

    def _line(self, node: yaml.Node) -> Line:
        if not isinstance(node, yaml.ScalarNode):
            cause = "text was expected here, not a list or a table"
            raise bad_line(self._origin(node), cause, "Check the indentation and the colons.")
        return Line(plain(node.value), self._origin(node))

    def _origin(self, node: yaml.Node) -> Origin:
        return Origin(self._name, node.start_mark.line + 1)

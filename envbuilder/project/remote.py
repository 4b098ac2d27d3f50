"""The syntax of git URLs and refs."""

import re

_URL = re.compile(r"(?i)((?:https?|ssh|git)://(?:[^/\s]*@)?(?![-@])[^/\s@]+/|file://)([^\0\n]+)")
_SCP = re.compile(r"((?:\w[\w.-]*@\w[\w.-]*|\w[\w-]*(?:\.[\w-]+)+):)(?!//)([^\s-]\S*)")
_REF = re.compile(r"\w[\w./+-]*")


def split_remote(text: str) -> tuple[str, str | None] | None:
    """Return the repository and the ref after `@`, or None if the text is not a git URL."""
    text = text.removeprefix("git+")
    match = _URL.fullmatch(text) or _SCP.fullmatch(text)
    if not match or "://-" in text:
        return None
    path, _, ref = match[2].partition("#")[0].partition("@")
    return (match[1] + path, ref or None) if path.strip("/") else None


def is_ref(text: str) -> bool:
    return _REF.fullmatch(text) is not None and ".." not in text


def repository_name(repository: str) -> str:
    """Return a name that is safe for a folder."""
    last = re.split("[/:]", re.sub(r"/*(\.git)?/*$", "", repository.partition("?")[0]))[-1]
    return re.sub(r"[^\w.-]+", "-", last).strip(".-") or "project"


def same_repository(first: str, second: str) -> bool:
    """Tell whether two URLs differ only in protocol, user and the `.git` at the end."""

    def place(url: str) -> str:
        url = re.sub(r"^(\w+://)?([^/]*@)?", "", url.strip())
        return re.sub(r"/*(\.git)?/*$", "", url).replace(":", "/").lower()

    return place(first) == place(second)

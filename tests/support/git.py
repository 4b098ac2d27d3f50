"""Small git repositories."""

import subprocess


def git(folder, *arguments):
    author = ("-c", "user.name=t", "-c", "user.email=t@t.invalid")
    return subprocess.check_output(["git", "-C", folder, *author, *arguments], text=True).strip()


def commit_files(folder, files):
    """Write and commit the files, in a new repository if need be. Return the commit."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for command in ("init -q", "add .", "commit -qm change"):
        git(folder, *command.split())
    return git(folder, "rev-parse", "HEAD")

"""Setting files up, and seeing whether they have changed."""

import os


def write_text(path, text):
    """Like an installer, replace the file, and do not write into one that may be hard-linked."""
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="surrogateescape")
    return path


def exact_state(top, without=()):
    """Everything in the folder, with its content, permissions and identity. No link is followed."""
    found = {}
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if top / folder / name not in without]
        for path in (top / folder / name for name in subfolders + files):
            status = path.lstat()
            content = path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
            if path not in without:
                found[path] = content, status.st_mode, status.st_ino
    return found

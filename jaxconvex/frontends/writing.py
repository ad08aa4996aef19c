"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
import uuid
from pathlib import Path


def check_writable(path: Path) -> None:
    """Refuse a path that `replace` would refuse, so that long work need not come first."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {path.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save {path}: it is not an ordinary file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot save {path}: it is read-only")


def replace(path: Path, content: bytes) -> None:
    """Write a draft beside the file, then rename it. A link is followed, and its file replaced."""
    check_writable(path)
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)

"""Compiled code on disk. A file that is damaged, or a folder that cannot be trusted, is simply a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

DIGEST = hashlib.sha256().digest_size


def cached(key: object, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key, now or in an earlier process."""
    folder = _folder()
    if folder is None:
        return build()
    path = folder / hashlib.sha256(repr(key).encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:DIGEST] == hashlib.sha256(stored[DIGEST:]).digest():
            return stored[DIGEST:]
    code = build()
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as scratch:
        whole = Path(scratch, "code")
        whole.write_bytes(hashlib.sha256(code).digest() + code)
        whole.replace(path)
    return code


def _folder() -> Path | None:
    """The cache's folder, unless another user could put code in it."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("GPUPKT_CACHE") or Path(home, "gpupkt"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    return folder if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None

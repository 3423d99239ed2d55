"""Tells one app from another, so that an interrupted probe goes on only with the same one."""

import hashlib
import sysconfig
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

_Setting = str | bool | float | bytes
_MOST_PARTS = 5000
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def fingerprint(app: object) -> str:
    """A digest of the code that `app` holds or calls, of that code's files, and of its settings.

    Settings are the text, flags and fractions in attributes, defaults, closures and the globals
    that it uses. Whole numbers, and the text in lists and dicts, are left out: they are mostly
    counters, logs and caches.
    """
    digest, queue = hashlib.sha256(), deque([app])
    seen: dict[int, object] = {}  # holding an object stops its id being reused
    files: set[str] = set()
    while queue and len(seen) < _MOST_PARTS:
        part = queue.popleft()
        if isinstance(part, _Setting):
            digest.update(ascii(part).encode())
        elif not (isinstance(part, int | type | ModuleType | None) or id(part) in seen):
            seen[id(part)] = part
            queue += _parts_of(part)
            files.update([part.co_filename] if isinstance(part, CodeType) else ())
    for name in sorted(name for name in files if not name.startswith(_LIBRARIES)):
        with suppress(OSError):
            digest.update(Path(name).read_bytes())
    return digest.hexdigest()


def _is_setting_or_chain(value: object) -> bool:
    return isinstance(value, _Setting) or hasattr(type(value), "invoke")


def _parts_of(part: object) -> Iterable[object]:
    if isinstance(part, CodeType):
        constants = (repr(it) if isinstance(it, int) else it for it in part.co_consts)
        return [part.co_qualname, part.co_code, *part.co_names, *constants]
    if isinstance(part, FunctionType):
        parts = [part.__code__, *(part.__defaults__ or ()), *(part.__kwdefaults__ or {}).values()]
        for cell in part.__closure__ or ():
            with suppress(ValueError):  # not set yet
                parts.append(cell.cell_contents)
        if not part.__code__.co_filename.startswith(_LIBRARIES):
            used = map(part.__globals__.get, part.__code__.co_names)
            parts += [it for it in used if callable(it) or _is_setting_or_chain(it)]
        return parts
    if isinstance(part, MethodType):
        return [part.__func__, part.__self__]
    if isinstance(part, partial):
        return [part.func, *part.args, *part.keywords.values()]
    if isinstance(part, dict | list | tuple):
        items = list(part.values() if isinstance(part, Mapping) else part)
        return [it for it in items if callable(it) or hasattr(it, "__dict__")]
    attributes = getattr(part, "__dict__", None)
    public = [it for name, it in dict(attributes or {}).items() if not name.startswith("_")]
    return [type(part).__call__, *public] if callable(part) else public

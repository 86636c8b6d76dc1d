"""Imports the families and users' modules that the settings name, which registers their tasks and kinds."""

import importlib
import pkgutil
import sys
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

from towline.workers.errors import Failure
from towline.workers.settings import settings

_FAMILIES = "towline.tasks"


def available_families() -> list[str]:
    spec = find_spec(_FAMILIES)
    return [module.name for module in pkgutil.iter_modules(spec.submodule_search_locations if spec else [])]


def load(families: Iterable[str] | None = None) -> None:
    """The named families, or else those of `TOWLINE_FAMILIES`, and the modules of `TOWLINE_INCLUDE`."""
    known = available_families()
    for family in settings().families if families is None else families:
        if family not in known:
            near = get_close_matches(family, known, 1)
            hint = f"did you mean {near[0]}?" if near else f"choose from {', '.join(known)}"
            raise Failure(f"{'TOWLINE_FAMILIES: ' * (families is None)}there is no family {family!r}; {hint}")
        importlib.import_module(f"{_FAMILIES}.{family}")
    for entry in settings().include:
        _include(entry)


def _include(entry: str) -> None:
    path = Path(entry).expanduser()
    is_file = path.suffix.lower() == ".py"
    if is_file and not path.is_file():
        raise Failure(f"TOWLINE_INCLUDE: there is no file {path.absolute()}")
    folder, name = (path.absolute().parent, path.stem) if is_file else (Path.cwd(), entry)
    # Last on the path, so that a user's files cannot shadow a library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        module = importlib.import_module(name)
    except Exception as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(str(folder))
        ]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise Failure(f"TOWLINE_INCLUDE: cannot import {entry}: {type(error).__name__}: {error}{place}") from None
    if is_file and Path(module.__file__ or "").resolve() != path.resolve():
        raise Failure(f"TOWLINE_INCLUDE: another module is already named {name}; rename {entry}")

"""The bundled cases. Listing them needs nothing but the standard library."""

import tomllib
from pathlib import Path

from gridsentry.base.errors import unknown

BUNDLED = Path(__file__).parent / "bundled"


def bundled_cases() -> dict[str, str]:
    """Each bundled case's name, with its description."""
    return {name: tomllib.loads(path.read_text("utf-8"))["description"] for name, path in _paths().items()}


def scenario_path(name_or_path: str | Path) -> Path:
    """The file of a bundled case, or the given path if it can be one."""
    paths, path = _paths(), Path(name_or_path)
    if str(name_or_path) in paths:
        return paths[str(name_or_path)]
    if path.suffix or len(path.parts) > 1 or path.exists():
        return path
    raise unknown("case", str(name_or_path), paths)


def _paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.toml"), key=lambda path: path.stem)}

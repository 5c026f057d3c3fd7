"""The grids that are OpenDSS's: a `.dss` file, or one that is bundled."""

from pathlib import Path

from gridsentry.cases.catalogue import BUNDLED
from gridsentry.cases.files import check_file


def bundled_feeders() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.dss"))}


def is_feeder_file(name: str | Path) -> bool:
    return Path(name).suffix.lower() == ".dss"


def is_feeder(name: str) -> bool:
    return is_feeder_file(name) or name in bundled_feeders()


def feeder_path(name: str) -> Path:
    path = bundled_feeders().get(name) or Path(name).expanduser()
    check_file(path, "grid file")
    return path

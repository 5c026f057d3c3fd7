"""`gridsentry watch`, from Python."""

from __future__ import annotations

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from gridsentry.base.arguments import as_list
from gridsentry.base.claims import claimed
from gridsentry.base.errors import InputError
from gridsentry.cases.foreign_files import refuse_foreign
from gridsentry.cases.grids import load_grid
from gridsentry.cases.grids.feeders import is_feeder
from gridsentry.cases.live.alerts import LOG, OLDER_LOG, Alert
from gridsentry.cases.live.intake import Intake
from gridsentry.cases.live.learning import Learning
from gridsentry.cases.live.receiver import Receiver
from gridsentry.cases.live.saved import WATCH, saved_result
from gridsentry.cases.live.service import Service, Status
from gridsentry.cases.live.settings import WatchSettings, learnt_under, watch_settings
from gridsentry.cases.live.source import Source
from gridsentry.cases.live.tail import FileTail, Pipe
from gridsentry.cases.live.text_feed import TextFeed
from gridsentry.cases.recordings.api import kinds_or_instances
from gridsentry.cases.recordings.flags import kept_flags
from gridsentry.cases.recordings.resampling import period_of
from gridsentry.cases.recordings.settings import baseline_keys
from gridsentry.cases.recordings.tag_map import Mapped, read_map
from gridsentry.cases.scenario.monitors import build_monitors
from gridsentry.cases.scenario.sections import at_key
from gridsentry.cases.tables.read import PARQUET, WORKBOOKS
from gridsentry.cases.tables.read import Source as TableSource
from gridsentry.noise import NoiseSpec
from gridsentry.protocol import Monitor
from gridsentry.results.ownership import holds_state
from gridsentry.results.result import Result
from gridsentry.sentry import Sentry
from gridsentry.settings import BUDGET_KEYS
from gridsentry.state.agreement import check_settings, refusal
from gridsentry.state.folder import check_free, damaged, read_state
from gridsentry.state.stored import restored

if TYPE_CHECKING:
    from pandapower import pandapowerNet

logger = logging.getLogger(__name__)


def watch(
    source: str | PathLike[str] | Source,
    state: str | PathLike[str],
    monitors: Sequence[str] | Iterable[Monitor] | Mapping[str, Monitor] | None = None,
    *,
    baseline_steps: int | str | None = None,
    ignore: Sequence[str] = (),
    factors: Sequence[str] = (),
    grid: str | PathLike[str] | pandapowerNet | None = None,
    noise: NoiseSpec | None = None,
    tag_map: TableSource | None = None,
    resample: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    on_alert: Callable[[Alert], object] | None = None,
    on_status: Callable[[Status], object] | None = None,
    publish: str | None = None,
    once: bool = False,
    stop: Event | None = None,
    plugins: Mapping[str, type] | None = None,
) -> Result | None:
    """Watch a feed until it ends or `stop` is set, and keep all that is learnt in the folder `state`.

    `source` is a CSV file, `-`, an address or a `Source`. With `once`, a file ends where it ends now. The keywords
    that `replay` has mean the same; on a restart they default to the state's. `on_alert` gets each alert as a dict.
    Returns the detections with the latest steps, or None if no reading has come.
    """
    kinds, instances = kinds_or_instances(monitors, overrides)
    is_named = isinstance(grid, str | PathLike)
    given = {
        **baseline_keys(baseline_steps),
        "monitors": kinds,
        "ignore": as_list(ignore),
        "meters.factors": as_list(factors),
        "meters.noise": noise,
        "grid": str(grid) if is_named else None,
        "resample": resample,
    }
    given = {key: value for key, value in given.items() if value not in (None, [])} | dict(overrides or {})
    feed = _address(source)
    with claimed(Path(state), "watch") as folder, ExitStack() as closing:
        saved = _read(folder)
        own = saved.get(WATCH)
        settings = watch_settings(given, own and own["settings"]).with_absolute_paths(Path())
        keeps_instances = bool(own and own["uses_instances"] and own["plan"]) and not _names_monitors(given)
        learning = Learning(
            settings,
            instances or build_monitors(settings.monitors, plugins),
            _tag_map(tag_map, given, settings, own),
            _net(settings, None if is_named else grid),
        )
        sentry = _resumed(saved, folder, learning, instances is None and keeps_instances)
        intake = _intake(feed, settings, learning, once)
        closing.callback(intake.close)
        service = Service(folder, intake, learning, _teller(on_alert, publish, closing))
        service.uses_instances = bool(instances) or keeps_instances
        try:
            service.open(own, sentry)
        except (KeyError, TypeError, StopIteration) as error:
            raise damaged(folder, error) from None
        show = _guarded("on_status", on_status)
        service.run(stop or Event(), show)
        show(status := service.status())
        if service.plan is None:
            logger.warning("The baseline has %d of its %d steps so far.", status.steps, status.baseline_steps)
        return saved_result(folder) if service.sentry else None


def _address(source: str | PathLike[str] | Source) -> Source | Path | None:
    """None for standard input. An address is never repeated in a message, since it may hold a password."""
    if not isinstance(source, str | PathLike):
        if not hasattr(source, "arrivals"):
            raise InputError("A source is the path of a CSV file, '-', an address or a `Source`. Else use `replay`.")
        return source
    scheme = re.match(r"(\w[\w.+-]+)://", str(source))
    if scheme is None and re.search(r"(?i)^(mqtts?|c37118):|:[^/\\]*@", str(source)) and not Path(source).exists():
        raise InputError("The source is neither a file nor an address. Write one like mqtt://USER@HOST:PORT/TOPIC.")
    if scheme is None:
        return None if source == "-" else Path(source).expanduser().absolute()
    if scheme[1].lower() == "c37118":
        from gridsentry.cases.live.c37118 import C37118Source

        return C37118Source(str(source))
    if scheme[1].lower() in ("mqtt", "mqtts"):
        from gridsentry.cases.live.mqtt import MqttSource

        return MqttSource(str(source))
    raise InputError(f"Cannot watch an address that starts with {scheme[0]}. Use mqtt://, mqtts:// or c37118://.")


def _read(folder: Path) -> dict[str, Any]:
    if not holds_state(folder):
        check_free(folder, (LOG, OLDER_LOG))
        return {}
    if not (saved := read_state(folder)).get(WATCH):
        raise InputError(f"{folder} holds the state of `Sentry.save`, and not of a watch. Choose another folder.")
    return saved


def _names_monitors(given: Mapping[str, Any]) -> bool:
    return any(key.startswith("monitors") for key in given)


def _tag_map(
    source: TableSource | None, given: Mapping[str, Any], settings: WatchSettings, saved: Mapping[str, Any] | None
) -> dict[str, Mapped]:
    with at_key("tables"):
        options = settings.table_options
    if source is None and "map" not in given:
        return {tag: Mapped(*one) for tag, one in saved["map"].items()} if saved else {}
    return read_map(str(settings.map) if source is None else source, options)


def _net(settings: WatchSettings, net: pandapowerNet | None) -> pandapowerNet | None:
    """Loaded now, so that a wrong name does not wait for the baseline."""
    return load_grid(settings.grid) if net is None and settings.grid and not is_feeder(settings.grid) else net


def _resumed(saved: Mapping[str, Any], folder: Path, learning: Learning, rebuilds: bool) -> Sentry | None:
    """Nothing has been learnt before there is a plan, so until then every setting may change."""
    if not (own := saved.get(WATCH)) or not own["plan"]:
        return None
    snapshot, settings = restored(saved, folder), learning.settings
    learning.rows_of_baseline = snapshot.settings["baseline_steps"]
    before, now = learnt_under(watch_settings({}, own["settings"])), learnt_under(settings)
    # A default that is now spelt out is no change.
    for key in ("baseline_steps", "step_seconds", *BUDGET_KEYS):
        before[key] = snapshot.settings[key] if now[key] else before[key]
    if now["alarm_budget_per_1000"] == 1 and not before["alarm_budget_per_day"] and not before["alarm_budget_per_1000"]:
        before["alarm_budget_per_1000"] = 1
    check_settings(folder, before, now)
    old_map = {tag: Mapped(*one) for tag, one in own["map"].items()}
    for tag in (*learning.tag_map, *old_map):
        if learning.tag_map.get(tag) != old_map.get(tag):
            raise refusal(folder, "settings", f"its `map` differs for the tag {tag!r}")
    keywords: dict[str, Any] = {"keep_steps": settings.keep_steps} if settings.keep_steps else {}
    if settings.grid or learning.net is not None:
        site = learning.site(snapshot.channels)
        if site.elements != snapshot.settings["elements"]:
            raise refusal(folder, "settings", "its `grid` has other loads or units, or has them at other buses")
        keywords |= {"grid": site.model, "elements": site.elements, "locate": site.locate}
    return Sentry.resume(snapshot, folder, None if rebuilds else learning.monitors, **keywords)


def _intake(feed: Source | Path | None, settings: WatchSettings, learning: Learning, once: bool) -> Intake:
    if settings.resample is not None:
        period_of(settings.resample)
    counts, keep = Counter[str](), kept_flags(learning.tag_map, learning.factors)
    if feed is not None and not isinstance(feed, Path):
        if once:
            raise InputError(f"`--once` is for a file, and {feed.name} has no end to stop at.")
        return Receiver(feed, settings)
    if feed is None or (feed.exists() and not feed.is_file() and not feed.is_dir()):
        return TextFeed(Pipe(feed), counts, settings, keep)
    if feed.is_dir() or feed.suffix.lower() in (*PARQUET, *WORKBOOKS, ".toml", ".cfg", ".cff"):
        raise InputError(f"Cannot watch {feed}: only a CSV file can grow by lines. Use `gridsentry replay`.")
    if not feed.exists():
        if once or not feed.parent.is_dir():
            raise InputError(f"There is no file {feed}. Check the path.")
        logger.warning("There is no file %s yet. The watch waits for it.", feed)
    refuse_foreign(feed)
    return TextFeed(FileTail(feed, counts, once), counts, settings, keep)


def _teller(
    on_alert: Callable[[Alert], object] | None, publish: str | None, closing: ExitStack
) -> Callable[[str], None]:
    call, publisher = _guarded("on_alert", on_alert), None
    if publish is not None:
        from gridsentry.cases.live.mqtt import MqttPublisher

        publisher = MqttPublisher(publish)
        closing.callback(publisher.close)

    def tell(line: str) -> None:
        call(json.loads(line))
        if publisher:
            publisher.publish(line)

    return tell


def _guarded(name: str, callback: Callable[[Any], object] | None) -> Callable[[Any], None]:
    def call(value: Any) -> None:
        try:
            if callback:
                callback(value)
        except Exception:
            logger.exception("`%s` raised. The watch goes on, and every alert is in %s.", name, LOG)

    return call

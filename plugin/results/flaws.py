"""What makes a monitor's hits worth less than they look, for every table that shows them."""

from collections.abc import Mapping
from typing import Any

from gridsentry.base.wording import counted, figure_text, percent_text
from gridsentry.results.records import LOCATING_NAMES

# A monitor that keeps the default budget, with alarms of 50 steps, is in alarm for half of this share.
MAX_QUIET_TIME_IN_ALARM = 0.1
# An event earns an alarm at its start and one at its end. Further ones are excused, and never count as false.
MAX_DETECTIONS_PER_EVENT = 3


def flaws(figures: Mapping[str, Any]) -> dict[str, str]:
    """A phrase for each figure that shows a flaw. An unknown figure, None or NaN, shows none.

    `locatable` counts the hits that name an element, of events that have one.
    """

    def number(name: str) -> float:
        return float("nan") if figures[name] is None else figures[name]

    found = {}
    if (stuck := number("stuck_alarms")) > 0:
        found["stuck_alarms"] = f"left {counted(stuck, 'alarm')} stuck on"
    if (share := number("quiet_time_in_alarm")) > MAX_QUIET_TIME_IN_ALARM:
        found["quiet_time_in_alarm"] = f"was in alarm for {percent_text(share)} of the quiet time"
    # A long list earns nothing where the first names are right.
    if (size := number("median_group_size")) > LOCATING_NAMES and not number("located") >= number("narrowed"):
        found["median_group_size"] = f"named {figure_text(size)} elements at a time"
    if (located := number("located")) < (locatable := number("locatable")) / 2:
        found["located"] = f"located {located:,.0f} of the {counted(locatable, 'event')} for which it named an element"
    if (chance := number("chance_hits")) >= (detected := number("detected")) / 2 > 0:
        found["chance_hits"] = f"found {detected:,.0f} where its false alarms alone would find {figure_text(chance)}"
    if (alarms := number("detections_per_event")) > MAX_DETECTIONS_PER_EVENT:
        found["detections_per_event"] = f"raised {figure_text(alarms)} alarms for each event that it found"
    if detected > 0 and number("quiet_steps") == 0:
        found["quiet_steps"] = "had no quiet step in which a false alarm could show, so its hits may be chance"
    return found


def flaws_text(monitor: str, found: Mapping[str, str]) -> str:
    return f"Monitor {monitor} {'; '.join(found.values())}."

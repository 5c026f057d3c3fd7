"""When a campaign's events act. They come in rounds, with a quiet gap after each."""

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_EVENTS, check_limit
from gridsentry.base.seeds import random_stream
from gridsentry.cases.scenario.schema import Campaign, Scenario

Span = tuple[int, int]


def draw_schedule(campaign: Campaign, scenario: Scenario) -> list[list[Span]]:
    """For each round, the start and the stop of its events."""
    random = random_stream(scenario.seed, "campaign", "schedule")

    def drawn(number: int | list[int]) -> int:
        return number if isinstance(number, int) else int(random.integers(min(number), max(number), endpoint=True))

    def draw_round(start: int, size: int) -> list[Span]:
        spans = [(start, start + drawn(campaign.duration_steps))]
        for _ in range(size - 1):
            lag = drawn(campaign.stagger_steps or 0)
            start += lag
            spans.append((start, start + drawn(campaign.duration_steps)) if lag else spans[-1])
        return spans

    rounds: list[list[Span]] = []
    count = 0
    start = scenario.baseline + drawn(campaign.gap_steps) if campaign.start is None else campaign.start
    while count != campaign.count:
        size = drawn(campaign.together or 1)
        spans = draw_round(start, min(size, campaign.count - count) if campaign.count else size)
        if (end := max(stop for _, stop in spans)) > scenario.steps:
            break
        rounds.append(spans)
        count += len(spans)
        check_limit("events in the campaign", count, MAX_EVENTS, "Set its `count`, or widen its gaps.")
        start = end + drawn(campaign.gap_steps)
    if count < (campaign.count or 1):
        raise InputError(
            f"campaign: only {count} events fit into {scenario.steps} steps. "
            "Raise `steps`, or lower the campaign's `count`, `duration_steps` or `gap_steps`."
        )
    return rounds

"""Random campaigns: so many events of these kinds, sizes and spacing, drawn from the scenario's seed."""

from gridsentry.cases.campaign.draw import draw_campaign

__all__ = ["draw_campaign"]

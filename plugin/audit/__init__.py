"""What a healthy recording says is wrong with the meters and the grid model."""

from gridsentry.audit.baseline import Audit, audit_baseline

__all__ = ["Audit", "audit_baseline"]

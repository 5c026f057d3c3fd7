"""From scores to alarms: thresholds for a budget of false alarms, and the life of a change."""

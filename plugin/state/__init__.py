"""A `Sentry` as data: what is saved of it, and how it goes on from that."""

"""Live feeds: their sources, and the service that watches one through restarts."""

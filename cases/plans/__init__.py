"""`gridsentry plan`: what a scenario's meters can see, and where the next ones should go."""

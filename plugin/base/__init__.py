"""What every room needs: errors, argument checks, limits, seeds, logs and safe writing."""

"""Runs that the user's own script writes, and the one writer of results, which trainers use too."""

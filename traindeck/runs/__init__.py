"""Runs on disk. A run is a directory, and its status is derived from a lock."""

"""Reads a dataset's labels, and decides which target they are for."""

"""Infers the schema of a source's examples."""

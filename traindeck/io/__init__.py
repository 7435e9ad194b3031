"""Parsers of file formats and cell values. They know nothing of schemas or models."""

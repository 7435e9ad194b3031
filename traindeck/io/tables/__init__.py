"""Reads table files into columns of raw cells."""

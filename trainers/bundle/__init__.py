"""Writes a directory that predicts without Traindeck."""

"""Datasets: recognised, checked and prepared once, then read from disk by fingerprint."""

"""Faults on real processes, and a checked history of what their clients saw."""

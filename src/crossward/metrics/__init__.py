"""Scores, intervals and probes: arrays in, numbers out."""

"""Scoring one record at a time."""

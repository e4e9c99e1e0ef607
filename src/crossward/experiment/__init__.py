"""Holding out each site in turn: the fits, their scores and the verdict."""

"""Judging predictions, whoever made them: scores, calibration, decisions and the verdict."""

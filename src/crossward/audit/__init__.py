"""Findings that stop a study, because they would give a wrong number with no error."""

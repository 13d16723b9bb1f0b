"""Gathers the files that a job needs."""

"""A host's self-test."""

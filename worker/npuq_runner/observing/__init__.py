"""Sees each launch of a kernel, in whatever language it was written."""

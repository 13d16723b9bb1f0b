"""Checking a kernel or a model that npuq runs itself, on inputs that it chooses."""

"""Watches the comparisons that a script makes itself, and reports what each one shows."""

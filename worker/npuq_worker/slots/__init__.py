"""A slot takes one job at a time from the store: a device runs it, and a compile slot rehearses it."""

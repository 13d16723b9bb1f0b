"""Facts that the worker, the runner and the emulator share. Importing any of it needs only the standard library."""

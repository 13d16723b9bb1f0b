"""`npuq python`: the emulator in an interpreter of the user's own. This folder goes on its PYTHONPATH."""

"""The processes of a sandbox.

    worker ◄─stdin, stdout─► supervisor ─fork─► warm parent ─fork─► job

The supervisor is small and loads no toolchain. It handles each job's files and output, and ends its processes.
The warm parent holds the imports and never sees a byte of any job, so no job inherits another's in its memory.
"""

"""The adapter may be run under qemu-user, which refuses PR_SET_CHILD_SUBREAPER. These tests leave no orphans."""

from npuq_runner.supervisor import processes

processes.adopt_orphans = lambda: None

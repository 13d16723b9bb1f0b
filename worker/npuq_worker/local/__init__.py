"""The pool of `npuq up`: Redis, the service and a worker, as child processes on loopback."""

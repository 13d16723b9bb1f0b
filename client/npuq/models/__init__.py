"""The documents that cross the wire, shared by the client, the service and the worker."""

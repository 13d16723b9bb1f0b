"""The job store and fair queue on Redis, the HTTP API and the pages."""

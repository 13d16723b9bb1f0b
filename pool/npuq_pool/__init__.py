"""The core of a pool, which the service and the workers share: the store, routing, limits and settings."""

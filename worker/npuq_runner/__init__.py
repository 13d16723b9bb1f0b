"""What runs inside a sandbox, in the toolchain's own Python."""

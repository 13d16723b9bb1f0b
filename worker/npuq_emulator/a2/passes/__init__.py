"""What the adapter's compiler decides about a kernel: where its buffers live, and what each core runs."""

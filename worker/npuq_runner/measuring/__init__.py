"""Times and profiles a job's kernels, once its checks are over."""

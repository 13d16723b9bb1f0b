"""Sets two tensors against each other."""

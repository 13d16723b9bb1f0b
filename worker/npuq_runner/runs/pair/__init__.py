"""`--model`: a KernelBench pair, as three runs. Only the candidate's runs the solution."""

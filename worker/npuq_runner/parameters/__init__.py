"""How a job's parameters reach the user's code."""

"""Which comparisons a job made, and what they show."""

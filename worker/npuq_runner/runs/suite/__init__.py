"""`--pytest`: the tests decide. What the runner sees during a test explains its failure, or is let go."""

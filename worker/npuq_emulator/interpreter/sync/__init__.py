"""Which accesses are ordered, and which race: within a core, and between cores."""

"""Where npuq compares: it calls the code on inputs of its own, and holds each result against a reference."""

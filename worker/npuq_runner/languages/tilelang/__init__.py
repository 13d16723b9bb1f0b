"""TileLang. Mainline serves the 950, and the tilelang-ascend adapter the A2 and A3."""

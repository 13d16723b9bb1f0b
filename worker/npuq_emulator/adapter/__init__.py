"""The A2/A3 dialect of TileLang (tilelang-ascend), for hosts that have only mainline."""

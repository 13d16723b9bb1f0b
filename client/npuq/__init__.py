"""Run TileLang kernels on a pool of Ascend NPUs."""

"""Looks inside a launch by running it again, under a watch. The launch that counts runs at full speed."""

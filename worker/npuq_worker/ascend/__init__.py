"""What an Ascend host says of itself."""

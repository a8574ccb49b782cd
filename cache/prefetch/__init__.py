"""What is fetched before it is read."""

"""What changed from one finished job to another."""

"""Statistics that both the workers and the API compute: arrays in, arrays out."""

"""The HTTP API, the database and the files. Nothing here imports torch."""

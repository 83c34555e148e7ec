"""The HTTP API, the web app, the database and the job queue. Nothing here imports torch."""

"""The database, which is the source of truth for every job. Nothing here knows about HTTP."""

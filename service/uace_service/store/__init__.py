"""The database, which is the truth about every job. No HTTP here."""

"""Spreading a job's long passes over workers, as shards that meet in the cache."""

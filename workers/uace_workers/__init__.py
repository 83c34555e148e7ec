"""Everything that computes: the Celery worker, its supervised child and the pipelines."""

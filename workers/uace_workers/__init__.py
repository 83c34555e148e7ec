"""The Celery worker, and the child process in which it runs the library's pipelines."""

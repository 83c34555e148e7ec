"""The web app's templates, scripts and form logic. Its routes are in `routes/browser`."""

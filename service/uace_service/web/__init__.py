"""Reports as JSON, CSV and HTML."""

"""Audits, which the API calls discovery: searching a job for shortcuts that the user did not name."""

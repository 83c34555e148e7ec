"""Admission: the checks that can reject a job when it is submitted. They need no torch and no database."""

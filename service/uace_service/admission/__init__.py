"""The checks that can refuse each kind of job at submission. They need no torch and no database."""

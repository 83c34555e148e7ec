"""What can be refused of each kind of job at submission. It needs no torch and no database."""

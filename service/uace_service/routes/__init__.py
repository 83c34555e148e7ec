"""HTTP: short routes over the store. No SQL here."""

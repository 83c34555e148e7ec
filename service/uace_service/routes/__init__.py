"""The HTTP routes. They are short and contain no SQL: they call `store` and the library."""

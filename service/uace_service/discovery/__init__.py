"""Finding shortcuts that nobody named: what is searched by, and the search itself."""

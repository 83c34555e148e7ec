"""The HTTP client, and the code that turns paths and objects in memory into files to send."""

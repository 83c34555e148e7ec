"""Tools for developing uace. They are not shipped."""

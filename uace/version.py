"""The version of both distributions, `uace` and `uace-client`."""

__version__ = "0.1.0"

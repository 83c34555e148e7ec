"""How the tests start Chromium."""

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]

"""The model under explanation: loading each format of checkpoint, and running it."""

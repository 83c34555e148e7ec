"""The experiments of the U-ACE paper, repeated on the data that we have."""

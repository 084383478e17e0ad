"""What an operator runs: the Serve applications and the command line."""

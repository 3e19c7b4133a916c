"""One module for each command of the CLI, whose `run` takes the parsed arguments."""

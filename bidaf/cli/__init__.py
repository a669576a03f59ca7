"""The command line: argument handling, exit codes and console output."""

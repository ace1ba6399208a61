"""The command line: it parses, calls the packages below it, and prints."""

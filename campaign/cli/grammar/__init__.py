"""The options of commands. Nothing heavy is imported here, so that `--help` stays quick."""

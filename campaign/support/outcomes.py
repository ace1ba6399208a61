"""The exit status of each outcome of a run, and of a refusal."""

REFUSED = 2
EXIT_CODES = {
    "complete": 0,
    "incomplete-cases": 1,
    "incomplete-resource": 3,
    "incomplete-server": 4,
    "interrupted": 5,
}

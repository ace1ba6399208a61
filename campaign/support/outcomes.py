"""The exit status of each outcome of a run, of a refusal, and of a qualification with no arm to recommend."""

NONE_QUALIFIES = 1
REFUSED = 2
WAITING = 6  # for a listener or a quiet host
EXIT_CODES = {
    "complete": 0,
    "incomplete-cases": 1,
    "incomplete-resource": 3,
    "incomplete-server": 4,
    "interrupted": 5,
}

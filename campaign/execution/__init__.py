"""Run an arm in a child process, once the host is ready: on this host, from the queue, or on a fleet."""

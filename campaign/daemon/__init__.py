"""The queue, its schedules, and the HTTP API and web page in front of them."""

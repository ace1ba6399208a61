"""Small programs that the benchmarks start: things to watch, and one watcher."""

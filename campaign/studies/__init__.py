"""Many runs for one question: remedies, fits and sweeps, on this host or a fleet."""

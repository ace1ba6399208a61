"""Many runs for one question: remedies, fits and sweeps. An executor makes the runs."""

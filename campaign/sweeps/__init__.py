"""Many runs: remedies, matrices, fleets."""

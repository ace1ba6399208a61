"""Measures of the sound that need no model. `measure` lists them, and `assessment.sound` holds their limits."""

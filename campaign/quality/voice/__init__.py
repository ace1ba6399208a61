"""Who speaks in a run's clips, and how natural they sound. These measure; `assessment/voice.py` decides."""

"""The decisions of `campaign size`: whether each probe was answered correctly, what to try next, and the result."""

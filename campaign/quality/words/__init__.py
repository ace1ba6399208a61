"""Compares what was heard with the case's text: error counts, and the differences that need a listener. Pure.

Start at `scoring`. `tokens` splits and normalises both sides, with `english` and `european`; `respelling` removes the
differences that are only spelling; and `flags` judges those that remain, by their length or their `meaning`.
"""

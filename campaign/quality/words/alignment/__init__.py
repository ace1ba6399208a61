"""Lines an English text up with the letters that wav2vec2 hears, and measures what does not fit. Pure.

`readings` spells out the text, `letters` reads the model's output, `aligned_text` gives each word its time,
`repeats` tries words twice, and `measure` makes the record that `assessment/second_opinion.py` judges.
"""

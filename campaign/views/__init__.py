"""What a person sees. Views read evidence and decide nothing.

`model` holds the typed facts and their wording. `terminal`, `html`, `markdown` and `spreadsheet` lay them out.
"""

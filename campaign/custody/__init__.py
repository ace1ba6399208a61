"""What happens to a run after its seal.

`verify` checks one (verify.py; results.py is its answer, apart so that the API loads quickly), and verified.py reads
one only if it verifies. amend.py adds a transcription or a listening as a new signed step. collect.py copies a run out,
and publishing.py says what a public copy may hold. history.py remembers this user's verdicts outside any runs folder.
"""

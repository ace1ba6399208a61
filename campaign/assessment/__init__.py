"""Evidence in, assessment out, with no file, process, socket or clock.

`rules.assess` is the way in. `sections.judge_sections` calls one module for each section (resources, cases, playout,
load, contention, quality), a version in `rules/` decides promotion from them, and `sections.assemble` fills in the
models of `model.py`. Under rules 3, `requirements.py` words what is still to do and `caveats.py` what was not judged.

To add a judgement: give it a `later(since=3)` field in `model.py` and a module that fills it, call that from
`sections.py`, let `rules/v3.py` reject or wait on it, and list its verdict-bearing paths in `v3.CORE`.
"""

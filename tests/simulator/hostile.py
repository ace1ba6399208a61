"""A run whose corpus and server say things that a page, a forge or a spreadsheet might act on."""

import json

from simulator.driver import step

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
MARKDOWN = "a | b `tick` **bold** [link](javascript:alert(3)) @someone \\| www.example.com"
FORMULAS = ("=1+1", "+SUM(A1)", "@A1", "-2+3;=4+5")


def hostile_run(sim):
    """Case 2 fails with markup for its reason. Returns the run's folder."""
    cases = [
        {"id": "first", "text": f"{MARKUP} \u202e\x1b[31m", "category": '"><b>kind'},
        {"id": MARKUP, "text": MARKDOWN, "category": MARKDOWN},
        *({"id": formula, "text": f"{formula}\n=6", "category": formula} for formula in FORMULAS),
    ]
    (sim.folder / "hostile.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    sim.script(2, step("answer", status=500, text=MARKDOWN + MARKUP))
    assert sim.run(corpus="hostile.jsonl", description=MARKUP).code == 1
    return sim.latest

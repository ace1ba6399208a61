"""`campaign listen`: the page on which people review flagged clips and vote in a blind test.

`web` takes each request to the `session`, whose `voting` and `clip_review` save answers through the `answer_store`,
which signs them into the run. `page_state` is all that the page is told.
"""

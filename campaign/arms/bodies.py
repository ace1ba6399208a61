"""The body of each case's request: the arm's fields, with the case's own laid over them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from campaign.arms.layers import overlaid
from campaign.corpora.case_files import Sending, as_sent, with_files
from campaign.corpora.corpus import Case
from campaign.speech.engine import Body


@dataclass(frozen=True)
class RequestBodies:
    """Makes each case's body when it is needed, as the files in all of them may not fit in memory together."""

    shared: Body  # request.body, with its placeholders filled
    server_names: Mapping[str, str]  # for the cases' fields
    files: Mapping[str, Path]  # by hash
    send_files_as: Sending

    def for_case(self, case: Case) -> Body:
        """Every field of this case's request, apart from its text."""
        if not case.request:
            return dict(self.shared)
        own = {self.server_names.get(name, name): with_files(value, self._sent) for name, value in case.request.items()}
        return overlaid(self.shared, own)

    def _sent(self, digest: str) -> str:
        return as_sent(self.files[digest], digest, self.send_files_as)

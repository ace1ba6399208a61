"""`campaign`, with each model's answers kept in its home, so that a clip that is in several runs costs them once."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from typing import Any

from campaign.cli.main import main
from campaign.quality.acoustic.wav2vec2 import Wav2Vec2
from campaign.quality.transcription.recognisers import LocalWhisper
from campaign.quality.voice.naturalness import Naturalness
from campaign.support.home import make_home


def remembered(method: Callable[..., Any]) -> Callable[..., Any]:
    def answer(model: Any, audio: Any, *texts: str, **options: Any) -> Any:
        asked = (method.__qualname__, getattr(model, "identity", None), texts, options.get("language"))
        file = make_home("heard") / hashlib.sha256(repr(asked).encode() + bytes(audio)).hexdigest()
        if file.exists():
            return pickle.loads(file.read_bytes())
        result = method(model, audio, *texts, **options)
        file.with_suffix(".new").write_bytes(pickle.dumps(result))
        file.with_suffix(".new").replace(file)
        return result

    return answer


if __name__ == "__main__":
    LocalWhisper.hear = remembered(LocalWhisper.hear)
    LocalWhisper.cost_of = remembered(LocalWhisper.cost_of)
    Wav2Vec2.hear = remembered(Wav2Vec2.hear)
    Naturalness.score = remembered(Naturalness.score)
    sys.exit(main())

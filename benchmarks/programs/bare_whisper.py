"""faster-whisper alone, as its README uses it, with the product's decoding settings: `MODEL_FOLDER CLIP...`."""

import sys

from faster_whisper import WhisperModel

model = WhisperModel(sys.argv[1], device="cpu", compute_type="int8")
for clip in sys.argv[2:]:
    segments, _ = model.transcribe(clip, language="en", beam_size=5, temperature=0, condition_on_previous_text=False)
    print("".join(segment.text for segment in segments), flush=True)

"""Directions in a text, like [laughs] and SSML, which a server acts on and does not say.

Anything else in brackets, like [Enter] or <someone@example.com>, is there to be spoken.
"""

import html
import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SOUNDS = _words(
    "applause beep breath breathe burp chuckle clap cough cry exhale gasp giggle groan grunt gulp hiccup hum inhale "
    "laugh laughter lipsmack moan mumble pant pause scoff scream shout shush sigh silence sing sneeze sniff sniffle "
    "snort sob stammer stutter tsk whisper whistle yawn yell"
)
_MANNERS = _words(
    "accent afraid amused angry annoyed anxious bored break calm cheerful confident confused crowd curious deadpan "
    "disappointed disgusted dramatic emphasis excited fast fearful friendly frustrated gentle happy hesitant inaudible "
    "loud mischievous music nervous neutral noise playful quiet relieved sad sarcastic scared serious slow soft "
    "sorrowful speaker stern surprised tired tone vocalized voice warm wistful worried"
)
_QUALIFIERS = _words("a an and brief deep hard heavy in light long quick say short speak start very with")
_ENDINGS = {
    "": "",
    "s": "",
    "ies": "y",
    "er": "",
    "ly": "",
    "tly": "tle",
    "ily": "y",
    "ally": "",
}  # and what each replaced
_ENDINGS |= {"ing": "", "ling": "le", "hing": "he", "zing": "ze", "bing": "", "ming": "", "ping": ""}
_SET_PHRASE = re.compile(  # speakers' turns, timed pauses, and ChatTTS's tokens
    r"(s|spk|speaker)[ _]?\d+|(pause|break|silence)[ :=]*[\d.]+ ?(m?s|sec|seconds?)?|clear(s|ing)?[ _]throat"
    r"|(uv_|l|v_)break|(oral|laugh|break|speed)_\d|blank_audio"
)
_SSML = re.compile(
    r"</?(speak|break|prosody|emphasis|say-as|phoneme|sub|voice|audio|mark|lang|lexicon|lookup|meta|metadata|desc|token"
    r"|par|seq|media|bookmark|strong|[psw]|(amazon|mstts|google):[\w-]+)(\s+[\w:-]+\s*=[^<>]*|\s*/?)>"
    r"|<\?xml[^<>]*>|<!--[^<>]*-->|<\|[^<>|]{1,80}\|>",
    re.IGNORECASE,
)
_ALIAS = re.compile(r"""<sub\s+alias\s*=\s*(["'])([^<>]*?)\1\s*>[^<>]*</sub>""")
_PRONUNCIATION = re.compile(r"\[([^\[\]]{1,80})\]\((/[^()]{1,80}/|[-+][12])\)")  # Kokoro's [word](/phonemes/)
_ENCLOSED = re.compile(
    r"(?P<verb>\b(press|click|tap|hit|hold|select|choose|type)(\son|\sthe)*\s)?"
    r"(\[(?P<square>[^\[\]]{1,80})\]|</?(?P<angle>[^<>]{1,80}?)/?>|\((?P<round>[^()]{1,80})\))",
    re.IGNORECASE,
)


def without_directions(text: str) -> str:
    """What is to be said aloud."""
    text = _PRONUNCIATION.sub(r"\1", _ALIAS.sub(r"\2", text))
    text, tags = _SSML.subn(" ", text)
    text = _ENCLOSED.sub(lambda found: " " if _is_direction(found) else found[0], text)
    return html.unescape(text) if tags else text


def _is_direction(found: re.Match[str]) -> bool:
    if found["verb"]:  # as in "Press [Pause]"
        return False
    content = (found["square"] or found["angle"] or found["round"]).strip().lower()
    known = _SOUNDS if found["round"] else _SOUNDS | _MANNERS  # "(quiet)" is ordinary prose
    first, *rest = re.split(r"[\s,_-]+", content)
    if found["square"] and first not in _SOUNDS and _stems(first) & _SOUNDS:  # like [laughs quietly to herself]
        return True
    words = [_stems(word) for word in (first, *rest)]
    is_made_of_them = all(stems & (known | _QUALIFIERS) for stems in words) and any(stems & known for stems in words)
    return is_made_of_them or bool(_SET_PHRASE.fullmatch(content))


def _stems(word: str) -> set[str]:
    return {word.removesuffix(suffix) + ending for suffix, ending in _ENDINGS.items() if word.endswith(suffix)}

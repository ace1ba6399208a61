"""Directions in a text, like [laughs] and SSML, which a server acts on and does not say.

Anything else in brackets, like [Enter] or <someone@example.com>, is there to be spoken. No list holds every
direction, so what may be one, like [door slams] between two sentences, is right whether it is spoken or not.

Such an aside has up to five words. Between sentences it is in lower case, or has a sound or manner in it. Inside a
sentence it has one at either end, and in round brackets or asterisks nothing else.
"""

import html
import re
from collections import Counter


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
_ENDINGS = {  # and what each replaced
    "": "",
    "s": "",
    "ies": "y",
    "er": "",
    "ly": "",
    "tly": "tle",
    "ily": "y",
    "ally": "",
}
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
    r"(\[(?P<square>[^\[\]]{1,80})\]|</?(?P<angle>[^<>]{1,80}?)/?>|\((?P<round>[^()]{1,80})\)"
    r"|(?<![\w*])\*(?P<starred>\w[^*]{0,79})\*(?![\w*]))",
    re.IGNORECASE,
)
_FEW_WORDS = re.compile(r"[^\W\d_]+([\s,_-]+[^\W\d_]+){0,4}")
_INSTRUCTING = _words("no not never without see")
_SENTENCE_ENDED = re.compile(r"""(^|[.!?\u061f\u06d4\u0964\u0965\u2026\u3002\uff01\uff1f\])>\n])["'\u201c\u201d\s]*$""")
_SENTENCE_STARTS = re.compile(r"""\s*([\[(<"'\u201c\u00bf\u00a1]|\w)""")


def without_directions(text: str) -> str:
    """Removes what is surely a direction, leaving what may be said aloud."""
    text = _PRONUNCIATION.sub(r"\1", _ALIAS.sub(r"\2", text))
    text, tags = _SSML.subn(" ", text)
    text = _ENCLOSED.sub(lambda found: " " if _is_direction(found) else found[0], text)
    return html.unescape(text) if tags else text


def without_unheard_asides(text: str, heard: str) -> str:
    """Removes what may be a direction, where it is not among the words `heard`."""
    text = _PRONUNCIATION.sub(r"\1", text)
    written, said = (Counter(re.findall(r"\w+", words.lower())) for words in (text, heard))

    def is_unheard(found: re.Match[str]) -> bool:
        longest = max(_words_in(found), key=len)
        return said[longest] < written[longest]

    return _ENCLOSED.sub(lambda found: " " if _may_be_a_direction(found) and is_unheard(found) else found[0], text)


def _content(found: re.Match[str]) -> str:
    return (found["square"] or found["angle"] or found["round"] or found["starred"]).strip()


def _words_in(found: re.Match[str]) -> list[str]:
    return re.split(r"[\s,_-]+", _content(found).lower())


def _is_direction(found: re.Match[str]) -> bool:
    if found["verb"] or found["starred"]:  # as in "Press [Pause]" and "do not *shout*"
        return False
    if _SET_PHRASE.fullmatch(_content(found).lower()):
        return True
    if (found["round"] or _content(found).istitle()) and not _follows_a_sentence(found):
        return False  # like "a symptom (cough)" and "the [Pause] button"
    known = _SOUNDS if found["round"] else _SOUNDS | _MANNERS  # "(quiet)" is ordinary prose
    first, *rest = _words_in(found)
    if found["square"] and first.endswith("s") and _stems(first) & _SOUNDS:  # like [laughs quietly to herself]
        return True
    words = [_stems(word) for word in (first, *rest)]
    return all(stems & (known | _QUALIFIERS) for stems in words) and any(stems & known for stems in words)


def _may_be_a_direction(found: re.Match[str]) -> bool:
    content, words = _content(found), _words_in(found)
    if found["verb"] or _SSML.fullmatch(found[0]):
        return False
    if not _FEW_WORDS.fullmatch(content) or _INSTRUCTING.intersection(words):
        return False
    is_known = [bool(_stems(word) & (_SOUNDS | _MANNERS)) for word in words]
    if not _follows_a_sentence(found):
        if found["round"] or found["starred"]:  # which prose uses too
            return all(is_known) and any(_stems(word) & _SOUNDS for word in words)
        return is_known[0] or is_known[-1]
    following = _SENTENCE_STARTS.match(found.string, found.end())
    stands_alone = not following[1].islower() if following else not found.string[found.end() :].strip()
    is_last_words = not following and bool(found["round"] or found["starred"])  # like "Take one. (twice daily)"
    return any(is_known) or (stands_alone and not content[0].isupper() and not is_last_words)


def _follows_a_sentence(found: re.Match[str]) -> bool:
    """Whether it comes after the end of a sentence, or starts the text."""
    return bool(_SENTENCE_ENDED.search(found.string[max(0, found.start() - 20) : found.start()]))


def _stems(word: str) -> set[str]:
    return {word.removesuffix(suffix) + ending for suffix, ending in _ENDINGS.items() if word.endswith(suffix)}

"""Text as LaTeX source that pdflatex compiles without packages, and its typeset width."""

import re
import unicodedata

lazy from anyascii import anyascii

from ssdist.report.layout import is_numeric

# \ssdistunicode{text}{transliteration} prints the text if the font has its first character.
# Only the Unicode engines define \Umathchar.
UNICODE_MACRO = r"\ssdistunicode"
UNICODE_MACRO_DEFINITION = (
    r"\def\ssdistcode#1#2\relax{`#1 }\providecommand{\ssdistunicode}[2]{\ifdefined\Umathchar"
    r"\iffontchar\font\ssdistcode#1\relax#1\else#2\fi\else#2\fi}"
    "% text, or its transliteration if the font lacks it"
)

_TEXT_COMMANDS = """\\ textbackslash  ^ textasciicircum  < textless  > textgreater
    | textbar  ` textasciigrave  ß ss  æ ae  Æ AE  œ oe  Œ OE  ø o  Ø O  ł l  Ł L  ı i  … dots
    – textendash  — textemdash  ‘ textquoteleft  ’ textquoteright  “ textquotedblleft
    ” textquotedblright  £ pounds  € texteuro  ¥ textyen  § S  ° textdegree  ‰ textperthousand
    ¡ textexclamdown  ¿ textquestiondown"""
_MATH_COMMANDS = """≥ geq  ≤ leq  ≠ neq  ≈ approx  ± pm  × times  ÷ div  · cdot  ∞ infty  µ mu
    ~ sim  → rightarrow  ← leftarrow  ∈ in  α alpha  β beta  γ gamma  δ delta  ε varepsilon  ζ zeta
    η eta  θ theta  ι iota  κ kappa  λ lambda  μ mu  ν nu  ξ xi  π pi  ρ rho  σ sigma  τ tau
    υ upsilon  φ varphi  χ chi  ψ psi  ω omega  Γ Gamma  Δ Delta  Θ Theta  Λ Lambda  Ξ Xi
    Π Pi  Σ Sigma  Φ Phi  Ψ Psi  Ω Omega"""
_REPLACEMENTS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{key: rf"\{name}{{}}" for key, name in re.findall(r"(\S) (\w+)", _TEXT_COMMANDS)},
    **{key: rf"\ensuremath{{\{name}}}" for key, name in re.findall(r"(\S) (\w+)", _MATH_COMMANDS)},
    **{key: rf"\textsuperscript{{{digit}}}" for digit, key in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{key: rf"\ensuremath{{_{digit}}}" for digit, key in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    "−": r"\ensuremath{-}",
    '"': r"\texttt{\char34}",
}
# The combining marks that the default OT1 font encoding has an accent command for
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
# Upper bounds on the widths of Computer Modern's characters, in em
_WIDTHS = {
    **dict.fromkeys("il.,:;![]'|", 0.28),
    **dict.fromkeys("fj -", 0.34),
    **dict.fromkeys("rst()I", 0.4),
    **dict.fromkeys("cez", 0.45),
    **dict.fromkeys("0123456789ago/*$", 0.5),
    **dict.fromkeys("bdhknpquvxy_", 0.56),
    **dict.fromkeys("MW", 1.03),
}
_DEFAULT_WIDTH = 0.84


def escape_latex(text: str, max_word_width: float = 20) -> str:
    """Escape ``text``, and allow line breaks inside words wider than ``max_word_width`` em."""
    if is_numeric(text):
        source = text.replace("%", r"\%").replace("<", "$<$").replace("inf", r"$\infty$")
        return source.replace("-", "$-$").replace("$$", "")
    words = []
    for word in unicodedata.normalize("NFC", text).split(" "):
        pieces = [word] if estimate_width(word) <= max_word_width else list(word)
        words.append(r"\allowbreak{}".join(map(_escape_word, pieces)))
    return " ".join(words)


def estimate_width(text: str) -> float:
    """The typeset width of ``text`` in em, from above."""
    if is_numeric(text):
        text = text.replace("-", "+")  # a minus sign is as wide as a plus sign
    elif not text.isascii():
        text = "".join(c if c in _REPLACEMENTS else _transliterate(c) for c in text)
    return sum(_WIDTHS.get(character, _DEFAULT_WIDTH) for character in text)


def _escape_word(word: str) -> str:
    def escape_match(match: re.Match[str]) -> str:
        sources = [_escape_character(character) for character in match[0]]
        if all(sources):
            return "".join(sources)
        return rf"{UNICODE_MACRO}{{{match[0]}}}{{{_escape_word(_transliterate(match[0]))}}}"

    source = re.sub(r"[^\x00-\x7f]+|.", escape_match, word)
    return re.sub(r"([-,'])(?=\1)", r"\1{}", source)  # doubled, these are ligatures


def _escape_character(character: str) -> str:
    """The character's source, or an empty string if the default fonts lack it."""
    if character in _REPLACEMENTS or character.isascii():
        return _REPLACEMENTS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    return ""


def _transliterate(text: str) -> str:
    words = anyascii(text).replace("_", " ")  # an emoji's name must be able to wrap
    return words or "".join(f"U+{ord(character):04X}" for character in text)

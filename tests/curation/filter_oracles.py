"""What the text filters measure, in plain Python."""

import re
import unicodedata
from collections import Counter
from itertools import groupby

POLICIES = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")


def _is_edge(character):
    category = unicodedata.category(character)
    return category in ("Ps", "Pe", "Pi", "Pf", "Sc", "So") or character in ",:;!?¿¡<>_#*&'\"`´…—–。？！，、；：·"


def tokens(text):
    found = []
    for rest in text.split():
        while rest and (_is_edge(rest[0]) or rest[0] == "="):
            found.append(rest[0])
            rest = rest[1:]
        tail = []
        while rest and (_is_edge(rest[-1]) or rest[-1] == "."):
            cut = len(rest.rstrip(".")) if rest[-1] == "." else len(rest) - 1
            rest, tail = rest[:cut], [rest[cut:], *tail]
        start = 0
        for at in range(1, len(rest) - 1):
            before, mark, after = rest[at - 1 : at + 2]
            if before.isalnum() and ((mark in "-–—~:<>=/," and after.isalpha()) or (mark == "." and after.isupper())):
                found += [rest[start:at], mark]
                start = at + 1
        found += [rest[start:], *tail] if rest else tail
    return found


def _with_newlines(text):
    return "\n".join((text + "x").splitlines())[:-1]


def _repeats(pieces):
    extra = Counter(pieces) - Counter(set(pieces))
    return extra.total(), sum(len(piece) * count for piece, count in extra.items())


def gopher(text):
    """For each keyword, the rule that it sets and the value that it is compared with. So too below."""
    every, lines = tokens(text), [line.strip() for line in text.splitlines()]
    words = [token for token in every if any(map(str.isalnum, token))]
    mean = sum(map(len, words)) / len(words)
    return {
        "min_words": ("few_words", len(words)),
        "max_words": ("many_words", len(words)),
        "min_mean_word_length": ("short_words", mean),
        "max_mean_word_length": ("long_words", mean),
        "max_hashes": ("many_hashes", text.count("#") / len(every)),
        "max_ellipses": ("many_ellipses", (text.count("...") + text.count("…")) / len(every)),
        "max_bullet_lines": ("bullet_lines", sum(line.startswith(("•", "-")) for line in lines) / len(lines)),
        "max_ellipsis_lines": ("ellipsis_lines", sum(line.endswith(("...", "…")) for line in lines) / len(lines)),
        "min_alphabetic_words": ("few_alphabetic_words", sum(any(map(str.isalpha, w)) for w in words) / len(every)),
        "min_stop_words": ("few_stop_words", len({"the", "be", "to", "of", "and", "that", "have", "with"} & {*words})),
    }


def starcoder(text):
    lengths = list(map(len, text.splitlines()))
    return {
        "max_line_length": ("long_line", max(lengths)),
        "max_mean_line_length": ("long_mean_line", sum(lengths) / len(lengths)),
        "min_alphanumerics": ("few_alphanumerics", sum(map(str.isalnum, text)) / len(text)),
    }


def gopher_repetition(text):
    text, values = _with_newlines(text), {}
    for name, pieces in (("paragraph", re.split("\n\n+", text.strip())), ("line", re.split("\n+", text))):
        count, characters = _repeats(pieces)
        values |= {f"duplicate_{name}s": count / len(pieces), f"duplicate_{name}_characters": characters / len(text)}
    words = tokens(text)
    for n in range(2, 11):
        ngrams = [tuple(words[at : at + n]) for at in range(len(words) - n + 1)]
        if n <= 4:
            top = [len(" ".join(ngram)) * count for ngram, count in Counter(ngrams).most_common(1)]
            values[f"top_{n}gram"] = sum(top) / len(text)
            continue
        seen, characters, resume = set(), 0, 0
        for at, ngram in enumerate(ngrams):
            if at >= resume:
                if ngram in seen:
                    characters, resume = characters + sum(map(len, ngram)), at + n
                seen.add(ngram)
        values[f"duplicate_{n}grams"] = characters / len(text)
    return {f"max_{rule}": (rule, value) for rule, value in values.items()}


def fineweb(text):
    text = _with_newlines(text)
    lines, breaks = [line for line in text.split("\n") if line.strip()], text.count("\n")
    return {
        "min_punctuated_lines": ("few_punctuated_lines", sum(line[-1] in ".!?。।" for line in lines) / len(lines)),
        "max_short_lines": ("short_lines", sum(len(line) <= 30 for line in lines) / len(lines)),
        "max_duplicate_line_characters": ("duplicate_line_characters", _repeats(lines)[1] / (len(text) - breaks)),
        "max_line_breaks": ("many_line_breaks", breaks / len(tokens(text))),
    }


def _sentences(line):
    """It knows initials, and of the abbreviations only `Mr`."""
    marks, before = [], ""
    for token in tokens(line):
        shortened = token == "." and (before == "Mr" or (len(before) == 1 and before.isalpha()))
        if token in (".", "!", "?", "。", "।") and not shortened:
            marks.append("end")
        elif any(map(str.isalnum, token)):
            marks.append("word")
        before = token
    return 1 + [mark for mark, _ in groupby(marks)][1:].count("word")


def c4(text, final_punctuation, min_line_words, max_word_length, min_sentences):
    """The new text, or the reason in a list."""
    kept = []
    for whole in text.splitlines():
        line = re.sub(r"\[(\d*|edit|citation needed)\]", "", whole.strip())
        if len(whole.split()) < min_line_words or max(map(len, whole.split()), default=0) > max_word_length:
            continue
        if final_punctuation and not re.search(r"""([?!"']|(?<!\.\.)\.)$""", line):
            continue
        if "lorem ipsum" in line.lower():
            return ["lorem_ipsum"]
        if "javascript" not in line.lower():
            if "{" in line:
                return ["curly_bracket"]
            kept += [] if any(phrase in line.lower() for phrase in POLICIES) else [line]
    return "\n".join(kept).strip() if sum(map(_sentences, kept)) >= min_sentences else ["few_sentences"]

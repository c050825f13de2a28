"""`redact_pii`: replaces e-mail addresses, public IP addresses, keys and tokens. It is batched.

Arrow's RE2 reads the whole batch, in linear time. It replaces the keys, and finds the few texts that may hold an
address. Only those reach Python, whose patterns here read a bounded stretch from each place.
"""

import ipaddress
import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

EMAIL, IPV4, IPV6, SECRET = "email@example.com", "192.0.2.1", "2001:db8::1", "<SECRET>"

_TOKENS = [
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",  # AWS
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{22,}",
    r"gl(?:pat|dt|rt|ptt)-[\w-]{20,}(?:\.\w\w\.\w+)?",  # GitLab
    r"xox[abeprs]-\d[A-Za-z0-9-]{10,}|xapp-\d-[A-Za-z0-9-]{10,}|hooks\.slack\.com/services/T\w+/B\w+/\w+",
    r"AIza[\w-]{35,}|GOCSPX-[\w-]{28,}|ya29\.[\w.-]{30,}[\w-]",  # Google
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{20,}|whsec_[A-Za-z0-9]{32,}",  # Stripe
    r"sk-(?:proj|svcacct|admin|ant-[a-z]+\d\d)-[\w-]{40,}|sk-[A-Za-z0-9]{32,}",  # OpenAI, Anthropic
    r"hf_[A-Za-z0-9]{34,}|npm_[A-Za-z0-9]{36,}|pypi-AgE[\w-]{50,}",
    r"SG\.[\w-]{22}\.[\w-]{43,}",  # SendGrid
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",  # JSON Web Tokens
]
_AWS_SECRET = r"""(?i:secret_?access_?key|aws_?secret_?key)["']?[ \t]*[=:][ \t]*["']?"""
# A private key's lines may be quoted or escaped, as in a program, and its end may be cut off.
_GAP, _BASE64 = r"""(?:\\+[rn]|[\s"'+,>#\\])""", r"[A-Za-z0-9+/=]"
_PRIVATE_KEY = (
    rf"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:{_GAP}|[A-Za-z]+(?:-[A-Za-z]+)?: (?:-?[\w ,./:()])*)*"
    rf"(?:{_GAP}*{_BASE64}{{32,}})+(?:(?:{_GAP}|{_BASE64})*-----END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----)?"
)
# The groups are what stays: the start of a word, even after an escape, and a setting's name.
_SECRETS = rf"(\\[nrt]|%[0-9A-F]{{2}}|_|\b)(?:{'|'.join(_TOKENS)})|({_AWS_SECRET})[A-Za-z0-9+/]{{40,}}|{_PRIVATE_KEY}"

# Not all letters: in scripts that have no spaces, an address would take in the sentence around it.
_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏΑ-ωЀ-ӿ"
_DOMAIN = re.compile(rf"@(?:[{_LETTERS}0-9-]{{1,63}}+\.){{1,10}}(xn--[a-z0-9-]{{2,59}}|[{_LETTERS}]{{2,24}})")
_MAILBOX_BACKWARDS = re.compile(rf"(?:[{_LETTERS}0-9_%+-]|[.'](?=[{_LETTERS}0-9]))+")
_FILE_ENDINGS = {"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css"}  # As in logo@2x.png.
_DOTTED = r"[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}"
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_IPV4 = re.compile(rf"(?=[0-9]){_WORD_START}(?<![0-9]\.){_DOTTED}(?![A-Za-z0-9]|\.[0-9])")
_NUMBERING = re.compile(r"(?i)(?:\b(?:version|ver\.|section|chapter|clause)|§)[ :=\"']*\Z")
_HEADING = re.compile(r"(?m)^(?:[12]?[0-9]\.){4}[ \xa0]")
_GLOBAL_UNICAST = r"[23][0-9a-fA-F]{3}:[0-9a-fA-F]{1,4}:[0-9a-fA-F:]"
_IPV6 = re.compile(rf"(?=[23]){_WORD_START}{_GLOBAL_UNICAST}[0-9a-fA-F:]{{0,40}}(?:(?:\.[0-9]{{1,3}}){{3}})?")


def redact_pii(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(text, _SECRETS, rf"\1\2{SECRET}")
    redactions: list[tuple[str, Callable[[str], str]]] = [
        (r"@[^\s@.]+\.", _without_emails),
        (_GLOBAL_UNICAST, lambda each: _IPV6.sub(_for_ipv6, each)),
        (_DOTTED, lambda each: _IPV4.sub(_for_ipv4, each)),
    ]
    for sign, redact in redactions:
        if (marked := pc.match_substring_regex(text, sign)).true_count:
            redacted = [redact(each.as_py()) for each in text.filter(marked)]
            text = pc.replace_with_mask(text, marked, pa.array(redacted, text.type))
    return text


def _without_emails(text: str) -> str:
    """It looks for the @ and reads back, which is far quicker than trying each word as a mailbox."""
    pieces: list[str] = []
    done = 0
    for domain in _DOMAIN.finditer(text):
        at = domain.start()
        mailbox = _MAILBOX_BACKWARDS.match(text[max(at - 128, done) : at][::-1])
        if mailbox and domain[1].lower() not in _FILE_ENDINGS:
            start = at - mailbox.end()
            start += text[start - 1 : start + 1] in (r"\n", r"\t") and start + 1 < at
            pieces += text[done:start], EMAIL
            done = domain.end()
    return "".join(pieces) + text[done:]


def _is_public(address: str) -> bool | None:
    """None if it is no address."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return None
    return parsed.is_global and not parsed.is_multicast


def _for_ipv4(found: re.Match[str]) -> str:
    address = ".".join(str(int(part)) for part in found[0].split("."))
    is_numbering = _NUMBERING.search(found.string, max(found.start() - 16, 0), found.start())
    is_numbering = is_numbering or _HEADING.match(found.string, found.start())
    return IPV4 if _is_public(address) and not is_numbering else found[0]


def _for_ipv6(found: re.Match[str]) -> str:
    for address in (found[0], found[0].rpartition(":")[0]):  # A port or a colon may follow.
        if (is_public := _is_public(address)) is not None:
            return IPV6 + found[0][len(address) :] if is_public else found[0]
    return found[0]


def redact_values(values: pa.Array) -> pa.Array:
    """An annotation, with each string in it redacted. Other values that could hold text become null."""
    kind, missing = values.type, values.is_null()
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays([*map(redact_values, values.flatten())], fields=list(kind), mask=missing)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        lists = values.cast(pa.list_(kind.value_type))
        offsets = pa.concat_arrays([lists.offsets])
        return pa.ListArray.from_arrays(offsets, redact_values(lists.values), mask=missing).cast(kind)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_dictionary(kind):
        texts = pa.array(redact_pii(values.cast(pa.string()).fill_null("")), pa.string())
        return pc.if_else(missing, None, texts).cast(kind)
    return values if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) else pa.nulls(len(values), kind)

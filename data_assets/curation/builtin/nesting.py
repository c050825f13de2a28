"""How deep a page is and how much work it will be, from one pass over its tags.

An HTML5 parser and an extractor take time in proportion to tags times depth, and to the square of a tag's attributes,
of a list's options and of a page's distinct names. The parser also copies each unclosed `<b>` or `<font>` into every
later paragraph. Neither can be interrupted, and a timeout would depend on the machine. So this follows the parser's
stack of open elements, by a simpler form of its rules, and counts those costs beforehand.
"""

import numba
import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Table = NDArray[np.int64]

_VOID, _RAW, _FORMATTING, _BLOCK, _SCOPE, _TABLE, _CELL, _ENDS_P, _HEADING, _ROOT = (1 << bit for bit in range(10))
_FOREIGN, _ENDS_FOREIGN, _HOLDS_HTML = (1 << bit for bit in range(10, 13))
_HEADINGS = "h1 h2 h3 h4 h5 h6"
_CONTAINERS = (
    f"{_HEADINGS} article aside blockquote center dd details dir dl dt fieldset figcaption figure footer form header "
    "hgroup li listing main menu nav ol pre search section summary ul"
)
_TAGS = {
    _VOID: "area base basefont bgsound br col embed frame hr image img input keygen link meta param source track wbr",
    _RAW: "iframe noembed noframes script style textarea title xmp",
    _FORMATTING: "a b big code em font i nobr s small strike strong tt u",
    _BLOCK: f"{_CONTAINERS} applet button caption marquee noscript object select table tbody td template tfoot th "
    "thead tr",
    _SCOPE: "applet caption marquee object select table td template th",  # An end tag inside closes nothing outside.
    _TABLE: "caption col colgroup tbody td tfoot th thead tr",
    _CELL: "applet caption marquee object td template th",  # Formatting stops at its edges.
    _ENDS_P: f"{_CONTAINERS} address dialog div hr p xmp",
    _HEADING: _HEADINGS,
    _ROOT: "body frameset head html",
    _FOREIGN: "math svg",
    _ENDS_FOREIGN: f"{_HEADINGS} b big blockquote body br center code dd div dl dt em embed head hr i img li listing "
    "menu meta nobr ol p pre ruby s small span strike strong sub sup table tt u ul var",
    _HOLDS_HTML: "desc foreignobject mi mn mo ms mtext title",
}


def _key(name: str) -> int:
    key = 0
    for byte in name.encode():
        key = (key * 131 + byte) & 0xFFFFFFFFFFFF
    return key


_NAMES = sorted({name for names in _TAGS.values() for name in names.split()}, key=_key)
_KEYS = np.array([_key(name) for name in _NAMES])
_KINDS = np.array([sum(kind for kind, names in _TAGS.items() if name in names.split()) for name in _NAMES])
_A, _P, _LI, _DD, _DT, _H1, _TR, _TD, _TH = map(_key, ["a", "p", "li", "dd", "dt", "h1", "tr", "td", "th"])
_UL, _OL, _OPTION, _BUTTON, _FORM = map(_key, ["ul", "ol", "option", "button", "form"])
_TABLE_KEY, _TEMPLATE, _SELECT, _NOBR, _FRAMESET = map(_key, ["table", "template", "select", "nobr", "frameset"])
_KEY, _KIND = 0, 1  # The columns of the stack. A key of 0 is an element that was closed under others.
_WHOLE, _CELL_DEPTH, _LEVEL = 1, 2, 3  # With `_KEY`, those of the unclosed formatting. Level -1 is off the stack.
_LT, _GT, _SLASH, _BANG, _DASH, _EQUALS, _QUOTE, _APOSTROPHE, _SPACE = b"<>/!-=\"' "
_TAG_COST, _COPY_COST = 20, 40  # The unit is one step down one level of the tree, which takes about 50 ns.


@numba.njit(cache=True)
def _name(html: Bytes, at: int, end: int) -> tuple[int, int]:
    key = 0
    while at < len(html) and html[at] > _SPACE and html[at] != _GT and html[at] != _SLASH and html[at] != end:
        key, at = (key * 131 + (html[at] | 32)) & 0xFFFFFFFFFFFF, at + 1
    return key, at


@numba.njit(cache=True)
def _find(html: Bytes, at: int, byte: int) -> int:
    while at < len(html) and html[np.uint64(at)] != byte:
        at += 1
    return at


@numba.njit(cache=True)
def _is_new(key: int, seen: NDArray[np.bool_]) -> bool:
    is_new, seen[key & 0xFFFF] = not seen[key & 0xFFFF], True
    return is_new


@numba.njit(cache=True)
def _attributes(html: Bytes, at: int, seen: NDArray[np.bool_]) -> tuple[int, int, int]:
    """How many there are, how many have a name not seen before, and where the tag ends."""
    count, new, size = 0, 0, len(html)
    while at < size and html[at] != _GT:
        if html[at] <= _SPACE or html[at] == _SLASH:
            at += 1
        elif html[at] != _EQUALS:
            key, at = _name(html, at, _EQUALS)
            count, new = count + 1, new + _is_new(key, seen)
        else:
            at += 1
            while at < size and html[at] <= _SPACE:
                at += 1
            if at < size and html[at] in (_QUOTE, _APOSTROPHE):
                at = _find(html, at + 1, html[at]) + 1
            else:
                while at < size and html[at] > _SPACE and html[at] != _GT:
                    at += 1
    return count, new, min(at, size)


@numba.njit(cache=True)
def _end_of_raw_text(html: Bytes, at: int, key: int) -> int:
    at = _find(html, at, _LT)
    while at + 2 < len(html):
        if html[at + 1] == _SLASH and _name(html[: at + 16], at + 2, _GT)[0] == key:
            return at
        at = _find(html, at + 1, _LT)
    return len(html)


@numba.njit(cache=True)
def _end_of_comment(html: Bytes, at: int) -> int:
    at = _find(html, at, _GT)
    while at < len(html):
        if html[at - 2] == _DASH and (html[at - 1] == _DASH or (html[at - 1] == _BANG and html[at - 3] == _DASH)):
            break
        at = _find(html, at + 1, _GT)
    return at


@numba.njit(cache=True)
def _nearest(stack: Table, depth: int, key: int, stop: int, other_stop: int = -1) -> int:
    """The level of the innermost element with this key, or `depth` if one of a kind in `stop` is met first."""
    for level in range(depth - 1, -1, -1):
        found = stack[level, _KEY]
        if found == key:
            return level
        if stack[level, _KIND] & stop or found in (_TABLE_KEY, _TEMPLATE, other_stop):
            break
    return depth


@numba.njit(cache=True)
def _after_start_tag(stack: Table, depth: int, key: int, kind: int) -> int:
    """The depth once the elements that this tag implies the end of are closed."""
    if kind & _TABLE:
        parent = _nearest(stack, depth, _TR, 0) if key in (_TD, _TH) else depth
        return (parent if parent < depth else _nearest(stack, depth, _TABLE_KEY, 0)) + 1
    if key in (_LI, _DD, _DT):
        depth = _nearest(stack, depth, key, _BLOCK)
    if key in (_DD, _DT):
        depth = _nearest(stack, depth, _DD + _DT - key, _BLOCK)
    if key in (_BUTTON, _TABLE_KEY):
        depth = _nearest(stack, depth, key, _SCOPE)
    if kind & _ENDS_P:
        depth = _nearest(stack, depth, _P, _SCOPE, _BUTTON)
    return depth - int(depth > 0 and key in (_H1, _OPTION) and stack[depth - 1, _KEY] == key)


@numba.njit(cache=True)
def _after_end_tag(stack: Table, depth: int, key: int, kind: int) -> int:
    if kind & _TABLE or key in (_TABLE_KEY, _TEMPLATE):
        return _nearest(stack, depth, key, 0)
    if key == _LI:
        return max(_nearest(stack, depth, key, _SCOPE, _UL), _nearest(stack, depth, key, _SCOPE, _OL))
    if kind & (_BLOCK | _ENDS_P):
        return _nearest(stack, depth, key, _SCOPE, _BUTTON if key == _P else -1)
    return _nearest(stack, depth, key, _BLOCK | _ENDS_P)


@numba.njit(cache=True)
def _forget(unclosed: Table, count: int, index: int) -> int:
    for later in range(index, count - 1):
        for column in range(4):
            unclosed[later, column] = unclosed[later + 1, column]
    return count - 1


@numba.njit(cache=True)
def _cell_depth(stack: Table, depth: int) -> int:
    while depth and not stack[depth - 1, _KIND] & _CELL:
        depth -= 1
    return depth


@numba.njit(cache=True)
def _end_formatting(stack: Table, depth: int, unclosed: Table, count: int, key: int) -> tuple[int, int]:
    """The depth and the count after such an end tag as `</b>`. Blocks that it cuts through stay open."""
    index = count - 1
    while index >= 0 and unclosed[index, _KEY] != key:
        index -= 1
    if index < 0:
        return _nearest(stack, depth, key, _BLOCK | _ENDS_P), count
    level, kinds = unclosed[index, _LEVEL], 0
    for above in range(level + 1 if level >= 0 else unclosed[index, _CELL_DEPTH], depth):
        kinds |= stack[above, _KIND]
    if kinds & (_SCOPE if level >= 0 else _CELL):
        return depth, count
    if level >= 0 and kinds & (_BLOCK | _ENDS_P):
        stack[level, _KEY] = 0
    elif level >= 0:
        depth = level
    return depth, _forget(unclosed, count, index)


@numba.njit(cache=True)
def _start_formatting(stack: Table, depth: int, unclosed: Table, count: int, key: int, tag: Bytes) -> int:
    whole, alike, cell = 0, 0, _cell_depth(stack, depth)
    for byte in tag[: 0 if key == _A else len(tag)]:
        whole = (whole * 131 + byte) & 0xFFFFFFFFFFFF
    for index in range(count - 1, -1, -1):
        alike += unclosed[index, _WHOLE] == whole and unclosed[index, _CELL_DEPTH] == cell
        if alike == 3:  # The parser keeps three that are alike.
            count = _forget(unclosed, count, index)
            break
    unclosed[count] = key, whole, cell, depth
    return count + 1


@numba.njit(cache=True)
def _reopen(stack: Table, depth: int, unclosed: Table, count: int) -> int:
    """The depth once formatting that a block closed has been copied to here."""
    cell = _cell_depth(stack, depth)
    for index in range(count):
        if unclosed[index, _LEVEL] < 0 and unclosed[index, _CELL_DEPTH] >= cell:
            stack[depth, _KEY], stack[depth, _KIND], unclosed[index, _LEVEL] = unclosed[index, _KEY], 0, depth
            depth += 1
    return depth


@numba.njit(cache=True)
def measure(html: Bytes, max_depth: int, max_work: int) -> tuple[int, int]:
    """The page's depth and work. It stops once either is over its limit."""
    stack, unclosed = np.empty((3 * max_depth + 8, 2), np.int64), np.empty((max_depth + 2, 4), np.int64)
    at = depth = deepest = count = work = root_attributes = options = framesets = names = 0
    seen = np.zeros(1 << 16, np.bool_)
    while deepest <= max_depth and work <= max_work:
        start = _find(html, at, _LT)
        if count and start > at + 1:
            before, depth = depth, _reopen(stack, depth, unclosed, count)
            work, deepest = work + _COPY_COST * (depth - before), max(deepest, depth)
        work += depth * ((start - at) // 32)
        if start + 3 >= len(html):
            break
        is_end = html[start + 1] == _SLASH
        if not ord("a") <= html[start + 1 + is_end] | 32 <= ord("z"):
            is_comment = html[start + 1] == _BANG and html[start + 2] == _DASH and html[start + 3] == _DASH
            at, work = _end_of_comment(html, start) if is_comment else start + 1, work + 1 + depth + count
            continue
        key, at = _name(html, start + 1 + is_end, _GT)
        attributes, new_names, at = _attributes(html, at, seen)
        names += new_names + _is_new(key, seen)
        place = min(int(np.searchsorted(_KEYS, key)), len(_KEYS) - 1)
        kind = _KINDS[place] if _KEYS[place] == key else 0
        key = _H1 if kind & _HEADING else key

        work += _TAG_COST + depth + count + attributes * attributes // 8 + (attributes + 1) * names // 64
        if kind & _ROOT:  # A second <body> adds its attributes to the first.
            root_attributes += attributes
            work += attributes * root_attributes // 8
            framesets += key == _FRAMESET and not is_end
            deepest = max(deepest, framesets)
        elif key == _SELECT and not is_end:
            options = 0
        elif key == _OPTION and not is_end:
            options += 1
            work += options // 4

        before = depth
        while kind & _ENDS_FOREIGN and not is_end and depth and stack[depth - 1, _KIND] & _FOREIGN:
            depth -= 1
        if depth and stack[depth - 1, _KIND] & _FOREIGN and not is_end:
            if html[at - 1] == _SLASH:
                continue
            kind = _BLOCK | _SCOPE | _HOLDS_HTML if kind & _HOLDS_HTML else _FOREIGN
        elif is_end and depth and stack[depth - 1, _KEY] == key and stack[depth - 1, _KIND] & (_FOREIGN | _HOLDS_HTML):
            depth -= 1
        elif kind & _FORMATTING and (is_end or key in (_A, _NOBR)):
            depth, count = _end_formatting(stack, depth, unclosed, count, key)
        elif is_end and key == _FORM:  # It leaves the elements inside it open.
            stack[_nearest(stack, depth, key, _SCOPE)] = 0
        elif is_end:
            depth = _after_end_tag(stack, depth, key, kind)
        elif kind & _TABLE and _nearest(stack, depth, _TABLE_KEY, 0) == depth:
            continue
        elif key == _FORM and _nearest(stack, depth, key, 0) < depth:
            kind = _VOID
        elif key == _SELECT and _nearest(stack, depth, key, _SCOPE) < depth:  # It acts as the end tag.
            depth, is_end = _nearest(stack, depth, key, _SCOPE), True
        else:
            depth = _after_start_tag(stack, depth, key, kind)
        while depth and not stack[depth - 1, _KEY]:
            depth -= 1
        for index in range(count - 1 if depth < before else -1, -1, -1):
            if unclosed[index, _CELL_DEPTH] > depth and stack[unclosed[index, _CELL_DEPTH] - 1, _KEY] in (_TD, _TH):
                count = _forget(unclosed, count, index)
            elif unclosed[index, _LEVEL] >= depth:
                unclosed[index, _LEVEL] = -1

        if is_end or kind & _ROOT:
            continue
        if count and not kind & (_ENDS_P | _TABLE) and key != _TABLE_KEY:
            before, depth = depth, _reopen(stack, depth, unclosed, count)
            work += _COPY_COST * (depth - before)
        if kind & _FORMATTING:
            count = _start_formatting(stack, depth, unclosed, count, key, html[start:at])
        if kind & _RAW and not framesets:
            at = _end_of_raw_text(html, at, key)
        elif not kind & _VOID and not (kind & _FOREIGN and html[at - 1] == _SLASH):
            stack[depth, _KEY], stack[depth, _KIND] = key, kind
            depth += 1
        deepest = max(deepest, depth, count)
    return deepest, work

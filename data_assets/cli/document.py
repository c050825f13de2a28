"""One document on a terminal: where it came from, and what each asset made of it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle

from rich.style import Style

from data_assets.cli.display import console
from data_assets.graph import KINDS
from data_assets.sources.lineage import find_document, lineages
from data_assets.store.layout import Store
from data_assets.terminal import printable

_SHADES = [Style(color="color(16)", bgcolor=f"color({shade})") for shade in (153, 223, 194, 218)]
_BORDER = "│"  # Between pieces, where there is no colour.


def print_document(store: Store, name: str, limit: int | None) -> None:
    chunks, document = find_document(store, name)
    document, dropped, cut = replace(document, limit=limit), False, False
    kinds = [kind for kind in KINDS if "show" in vars(kind)]
    if document.columns["text"] is None:
        _print_fields([("id", document.id), ("text", "not pushed, since the document was dropped")])
        document, kinds = replace(document, text=""), [kind for kind in kinds if kind.kind != chunks.asset]
    for kind in kinds:
        for asset, lineage, index in lineages(store, kind.kind, chunks, document):
            if not lineage or not (section := kind.show(store, lineage, replace(document, chunk=index))):
                _print_fields([] if dropped else [(asset, "outdated: run `data-assets build`")])
                continue
            failed = [(asset, f"this build failed {each.name}, and is not served") for each in lineage[asset].failures]
            print(end="\n" if section.pieces else "")
            _print_fields([*section.fields, *failed[:1]])
            if section.pieces:
                _print_pieces(section.pieces)
            dropped, cut = dropped or section.dropped, cut or bool(section.pieces)
            document = document if section.text is None else replace(document, text=section.text)
    if not cut:
        print(f"\n{printable(document.shown.decode())}")
    if (shown := len(document.shown)) < (size := len(document.text.encode())):
        print(f"\nThese are the first {shown:,} of {size:,} bytes; --all prints all.")


def _print_fields(fields: Iterable[tuple[str, str]]) -> None:
    for name, value in fields:
        if value:
            print(f"{name:<14} " + printable(value).replace("\n", "\\n"))


def _print_pieces(pieces: Iterable[str]) -> None:
    terminal = console()
    marked: Sequence[str] = [printable(piece).replace("\t", "⇥").replace("\n", "↵\n") for piece in pieces]
    if terminal.color_system and not terminal.no_color:
        # Line by line, so that no shade runs on to the terminal's edge.
        text = "".join("\n".join(map(shade.render, piece.split("\n"))) for piece, shade in zip(marked, cycle(_SHADES)))
    else:
        text = _BORDER.join(piece.replace(_BORDER, "\\u2502") for piece in marked)
    print(f"\n{text}")

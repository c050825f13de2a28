"""A check's query as it must be written to find the same rows in the whole store."""

from data_assets.store.refs import Node
from data_assets.store.view_names import PER_TOKENIZER_KINDS, VIEW_KINDS, words_in


def scoped(sql: str, node: Node) -> str:
    """Each view is hidden behind one of the same name that has only the node's rows. Keys never hold a quote."""
    tokenizer, words = node.asset.partition("/")[2], words_in(sql)
    views = [
        f"{view} AS (FROM {view} WHERE partition = '{node.partition}'"
        + (f" AND tokenizer = '{tokenizer}')" if tokenizer and kind in PER_TOKENIZER_KINDS else ")")
        for view, kind in VIEW_KINDS.items()
        if view in words
    ]
    if not views or not node.partition:
        return sql
    return f"WITH {', '.join(views)} " + (sql if sql.upper().startswith(("SELECT", "FROM")) else f"FROM (\n{sql}\n)")

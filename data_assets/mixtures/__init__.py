"""Budgets of tokens, divided among partitions. Only `asset` needs the engine; loaders use the rest."""

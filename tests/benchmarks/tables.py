"""Markdown tables, printed a row at a time."""


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))

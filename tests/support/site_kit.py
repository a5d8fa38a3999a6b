"""Reading a site, on disk and in a browser."""


def site_text(folder):
    return "".join(path.read_text(encoding="utf-8") for path in folder.rglob("*.html"))


def column(page, table, number=1):
    return page.locator(f"{table} tbody tr:visible td:nth-child({number})").all_inner_texts()

"""An MkDocs hook that makes a notebook of each tutorial, and links to it from the page."""

import re

import nbformat
from mkdocs.structure.files import File
from nbformat import v4


def notebook_of(page):
    cells = []
    for number, text in enumerate(re.split(r"```python\n(.*?)```", page, flags=re.DOTALL)):
        if number % 2:
            cells.append(v4.new_code_cell(text.strip()))
        # The code draws the pictures, and links within the site lead nowhere from a notebook.
        elif text := re.sub(r"\[([^]]*)\]\((?!https?:)[^)]*\)", r"\1", re.sub(r"!\[.*\]\(.*\)", "", text)).strip():
            cells.append(v4.new_markdown_cell(text))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}))


def on_files(files, config):
    for page in files.documentation_pages():
        if page.src_uri.startswith("tutorials/"):
            name = page.src_uri.removesuffix(".md") + ".ipynb"
            files.append(File.generated(config, name, content=notebook_of(page.content_string)))
    return files


def on_page_markdown(markdown, page, **_):
    if not page.file.src_uri.startswith("tutorials/"):
        return markdown
    name = f"{page.file.name}.ipynb"
    return markdown.replace("\n", f'\n\n[Download as a notebook]({name}){{ download="{name}" }}\n', 1)

"""Our pages, as a parser and as a browser read them."""

import os
import subprocess
from html.parser import HTMLParser

from support.tools import require_program

# It would be markup, if a page did not escape it.
NAME = "\"'><script>document.title='run'</script><img src=x>&amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)

    def all(self, tag, attribute):
        return [
            attributes[attribute]
            for name, attributes in self.elements
            if name == tag and attribute in attributes
        ]


def in_browser(html, folder):
    (path := folder / "page.html").write_text(html, "utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={folder / 'profile'}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    browser = [require_program("chromium"), *flags, "--dump-dom", path.as_uri()]
    return Page(subprocess.run(browser, capture_output=True, text=True, check=True).stdout)

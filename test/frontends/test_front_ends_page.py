"""The code in docs/front-ends.md is the project's own."""

import re

from support.tools import ROOT


def test_each_excerpt_is_in_the_file_that_it_names():
    page = (ROOT / "docs/front-ends.md").read_text()
    excerpts = re.findall(r"^```python\n# (\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(excerpts) == page.count("```python")
    for path, excerpt in excerpts:
        for part in excerpt.split("...\n"):
            assert part in (ROOT / path).read_text(), path

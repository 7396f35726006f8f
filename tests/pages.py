"""The Python in the README and docs/.

Every block fenced as `python` runs. One that follows the line `<!-- needs a GPU -->` runs only
where there is one.
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
USER_PAGES = [page for page in PAGES if page.stem not in ("architecture", "adding-an-operation")]

BLOCK = re.compile(r"(?P<gpu><!-- needs a GPU -->\n+)?^```python\n(?P<code>.*?)^```$", re.M | re.S)


def script_of(page, gpu=False):
    """The page's blocks, each at the line number that it has in the page."""
    text, script = page.read_text(), ""
    for block in BLOCK.finditer(text):
        if gpu or not block["gpu"]:
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += block["code"]
    return script

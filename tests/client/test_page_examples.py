import re
from pathlib import Path

import pytest

PAGES = [
    "README",
    *(f"docs/{name}" for name in ("python", "rich1", "rich1-yolo", "pfrich", "meg2")),
]


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_print_what_their_comments_say(server, capsys, name):
    page = (Path(__file__).parents[2] / f"{name}.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace("localhost:8001", server.address), {})
    expected = re.findall(r"^print\(.*  # (.*)$", code, re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == expected != []

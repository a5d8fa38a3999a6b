import ast
from pathlib import Path

import forgebench
from forgebench.protocols.loading import DEFAULTS, SHIPPED

PACKAGE = Path(forgebench.__file__).parent


def test_no_code_asks_for_a_protocol_by_name():
    """Only the table of defaults names one. Migrations describe the past, and help texts may give examples."""
    found = []
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if "migrations" not in path.parts else ():
            is_name = isinstance(node, ast.Constant) and node.value in SHIPPED
            is_test = isinstance(node, ast.Attribute) and node.attr.removeprefix("is_") in SHIPPED
            if is_name or is_test:
                found.append((path.relative_to(PACKAGE).as_posix(), ast.unparse(node).strip("'")))
    assert sorted(found) == sorted(("protocols/loading.py", name) for name in DEFAULTS.values())

"""Checks edits, given as JSON on stdin, against Python's json and nbformat."""

import json
import sys

from nbformat.validator import iter_validate


def expected(before, args, after):
    """Returns the notebook before with the edit made; after lends its new id."""
    cells, index = before["cells"], args["index"]
    if args["action"] == "delete":
        del cells[index]
        return before
    if args["action"] == "insert":
        cell = {"cell_type": "code", "metadata": {}}
        if before["nbformat_minor"] >= 5:
            cell["id"] = after["cells"][index]["id"]
            assert cell["id"] not in [c["id"] for c in cells], "a repeated id"
        cells.insert(index, cell)
    cell = cells[index]
    if "source" in args:
        cell["source"] = args["source"].splitlines(True)
    cell["cell_type"] = args.get("cellType", cell["cell_type"])
    cell.pop("execution_count", None)
    cell.pop("outputs", None)
    if cell["cell_type"] == "code":
        cell.update(execution_count=None, outputs=[])
        cell.pop("attachments", None)
    return before


for edit in json.load(sys.stdin.buffer):
    where = f"{edit['File']}: {edit['Args']!a}"
    after = json.loads(edit["After"])
    want = expected(json.loads(edit["Before"]), edit["Args"], after)
    if edit["After"] != json.dumps(want, indent=1, sort_keys=True, ensure_ascii=False) + "\n":
        sys.exit(f"{where}: differs from Python's dump")
    # Unlike validate, iter_validate repairs nothing first.
    for error in iter_validate(after):
        sys.exit(f"{where}: {error}")

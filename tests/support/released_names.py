"""Prints what has changed of the names in a list: `released_names.py LIST PACKAGE`.

A line of the list is a module and its names. A name with `=` after it has a default.
"""

import importlib
import inspect
import sys
from functools import reduce
from pathlib import Path


def complaints(module, entry):
    name, has_signature, listed = entry.removesuffix(")").partition("(")
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        return [f"{name} is gone"]
    if not has_signature:
        return []
    words = [word for word in listed.split(",") if word]
    positional = words[: words.index("*")] if "*" in words else words
    keywords = {word.removesuffix("="): None for word in words[len(positional) + 1 :]}
    signature = inspect.signature(found)
    try:
        bound = signature.bind(*positional, **keywords)
        signature.bind(*(word for word in positional if word[-1] != "="), **keywords)
    except TypeError as error:
        return [f"{name}: {error}"]
    renamed = (
        f"{name}({old})"
        for new, old in bound.arguments.items()
        if isinstance(old, str) and old.removesuffix("=") != new
    )
    return list(renamed)


if __name__ == "__main__":
    for line in Path(sys.argv[1]).read_text().splitlines():
        path, *entries = line.split()
        if path.split(".")[0] == sys.argv[2]:
            module = importlib.import_module(path)
            for entry in entries:
                sys.stdout.writelines(f"{path}.{text}\n" for text in complaints(module, entry))

"""Fails unless each library of a wheel of torch extensions loads: `load_extensions.py WHEEL`.

The wheel's own package would ask for a GPU, so its libraries are loaded directly.
"""

import ctypes
import importlib
import os
import sys
import tempfile
import zipfile
from pathlib import Path

if __name__ == "__main__":
    importlib.import_module("torch")  # Brings in the libraries that an extension links to.
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(sys.argv[1]).extractall(folder)
        libraries = sorted(Path(folder).rglob("*.so"))
        if not libraries:
            sys.exit(f"{sys.argv[1]} holds no extension.")
        for library in libraries:
            try:
                ctypes.CDLL(str(library), os.RTLD_NOW)
            except OSError as error:
                sys.exit(f"The wheel does not load: {error}. Its build may lack a source file.")
            print(f"Loaded {library.relative_to(folder)}.")

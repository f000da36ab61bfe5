"""Prints what SGLang's wheel needs on a CPU: `sglang_wheel_requirements.py WHEEL`.

The wheel asks for a whole CUDA stack. This keeps its bounds for the packages that its engine and
its MoRI connector import.
"""

import sys
import zipfile
from importlib.metadata import PathDistribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

NEEDED = {
    *("aiohttp", "einops", "fastapi", "gguf", "ipython", "msgspec", "openai", "orjson"),
    *("partial-json-parser", "pillow", "prometheus-client", "psutil", "pybase64", "pydantic"),
    *("python-dateutil", "python-multipart", "pyzmq", "requests", "scipy", "sentencepiece"),
    *("setproctitle", "tiktoken", "tokenizers", "tqdm", "transformers", "uvicorn", "uvloop"),
    *("watchfiles", "xgrammar", "xxhash", "zstandard"),
}
# The wheel's bound on the first needs a newer torch. It gets the next two through other packages,
# and the last is Mooncake's.
OTHERS = ("compressed-tensors", "dill", "triton", "msgpack")

if __name__ == "__main__":
    wheel = zipfile.ZipFile(sys.argv[1])
    (folder,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
    asked = [line for line in PathDistribution(folder).requires or () if "extra ==" not in line]
    kept = [line for line in asked if canonicalize_name(Requirement(line).name) in NEEDED]
    print(*sorted([*kept, *OTHERS]), sep="\n")

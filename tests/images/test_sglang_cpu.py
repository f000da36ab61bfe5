"""Runs inside the images of SGLang on CPU torch. No test needs a GPU or the network."""

import json
import os
import sys
from importlib.metadata import distribution
from pathlib import Path

from programs import gpu_targets, output, python

ARCH = os.environ["PINWHEEL_ARCH"]

# SGLang starts its scheduler as a new process, which imports the main file again.
GENERATE = """
import json

MODEL, PROMPT, TOKENS = "/opt/models/distilgpt2", "The capital of France is", 8

if __name__ == "__main__":
    import sglang
    from transformers import pipeline

    engine = sglang.Engine(
        model_path=MODEL,
        device="cpu",
        dtype="float32",
        attention_backend="torch_native",
        sampling_backend="pytorch",
        grammar_backend="none",
        disable_overlap_schedule=True,
        max_total_tokens=256,
    )
    served = engine.generate(PROMPT, {"temperature": 0, "max_new_tokens": TOKENS})["text"]
    engine.shutdown()
    plain = pipeline("text-generation", MODEL, device="cpu")
    (answer,) = plain(PROMPT, do_sample=False, max_new_tokens=TOKENS, return_full_text=False)
    print(json.dumps([served, answer["generated_text"]]))
"""


def test_sglang_generates_what_transformers_does(tmp_path: Path) -> None:
    (program := tmp_path / "generate.py").write_text(GENERATE)
    served, expected = json.loads(output(sys.executable, str(program)).splitlines()[-1])
    assert served == expected
    assert len(served.split()) >= 4


def test_sglang_connector_carries_what_mori_registered() -> None:
    """A decode worker tells a prefill worker where its KV cache is in these very bytes."""
    answer = python(
        "import torch",
        "from mori.io import IOEngine, IOEngineConfig",
        "from sglang.srt.disaggregation.mori import conn",
        "from sglang.srt.disaggregation.utils import KVClassType, TransferBackend, get_kv_class",
        "assert get_kv_class(TransferBackend.MORI, KVClassType.MANAGER) is conn.MoriKVManager",
        "engine = IOEngine('decode', IOEngineConfig(host='127.0.0.1', port=0))",
        "cache = torch.zeros(1 << 20, dtype=torch.uint8)",
        "sent = conn._pack_mem_desc_list([engine.register_torch_tensor(cache)])",
        "(memory,) = conn._unpack_mem_desc_list(sent)",
        "print(memory.engine_key, memory.size, memory.data == cache.data_ptr())",
    )
    assert answer == "decode 1048576 True"


def test_every_kernel_of_mori_is_prebuilt() -> None:
    sources = Path(distribution("amd-mori").locate_file("mori/_jit-sources/src"))
    # The others include ep_common.hip, which holds no kernel itself.
    expected = {file.stem for file in sources.rglob("*.hip")} - {"ep_common"}
    assert {file.stem for file in Path("/opt/mori/jit").rglob("*.hsaco")} == expected


def test_tvm_ffi_was_built_here_and_calls_its_library() -> None:
    assert "manylinux" not in (distribution("apache-tvm-ffi").read_text("WHEEL") or "manylinux")
    call = "print(tvm_ffi.get_global_func('ffi.ArraySize')(tvm_ffi.Array([0] * 42)))"
    assert python("import tvm_ffi", call) == "42"


def test_aiter_loads_its_prebuilt_paged_attention() -> None:
    (library,) = Path("/opt/aiter/build").glob("pa_ragged_*/lib.so")
    assert gpu_targets(library) == {ARCH}
    answer = python(
        "import aiter",
        "from csrc.cpp_itfs.pa import pa_ragged",
        "types = '__hip_bfloat16', '__hip_bfloat16', 'auto', '__hip_bfloat16'",
        "print(pa_ragged.compile(4, 128, 1, *types, 1).__name__)",
    )
    assert answer == library.parent.name
    assert list(library.parent.iterdir()) == [library], "it was compiled again"


def test_mooncake_moves_a_mebibyte_over_tcp() -> None:
    answer = python(
        "import os",
        "from mooncake.engine import TransferEngine",
        "sender, receiver, data = TransferEngine(), TransferEngine(), os.urandom(1 << 20)",
        "for engine in (sender, receiver):",
        "    assert engine.initialize('127.0.0.1', 'P2PHANDSHAKE', 'tcp', '') == 0",
        "source, target = (engine.allocate_managed_buffer(len(data)) for engine in (sender, receiver))",
        "sender.write_bytes_to_buffer(source, data, len(data))",
        "peer = f'127.0.0.1:{receiver.get_rpc_port()}'",
        "assert sender.transfer_sync_write(peer, source, target, len(data)) == 0",
        "print(receiver.read_bytes_from_buffer(target, len(data)) == data)",
    )
    assert answer == "True"

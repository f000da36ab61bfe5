"""Fills AITER's cache with its paged attention, the one kernel of it that needs no ROCm torch."""

import importlib

# Importing the package compiles the module that holds its enums, and lets `csrc` be imported.
importlib.import_module("aiter")

# The shape of Llama 3 8B in bfloat16, with SGLang's pages of one token.
importlib.import_module("csrc.cpp_itfs.pa.pa_ragged").compile(
    gqa_ratio=4,
    head_size=128,
    npar_loops=1,
    dtype="__hip_bfloat16",
    kv_dtype="__hip_bfloat16",
    fp8_kv_dtype="auto",
    out_dtype="__hip_bfloat16",
    block_size=1,
)

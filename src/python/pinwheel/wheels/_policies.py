"""What each manylinux tag promises. The figures are those of auditwheel 6.8 for x86_64."""

from __future__ import annotations

import math

# The N of each manylinux_2_N that has a policy. Later ones follow glibc.
POLICIES = (5, 12, 17, 24, 26, 27, 28, 31, 34, 35, 36, 37, 38, 39, 40, 41)

# For each library, the newest symbol version that manylinux_2_N guarantees, by N.
# fmt: off
GUARANTEED = {
    "GLIBCXX": {
        5: "3.4.8", 12: "3.4.13", 17: "3.4.19", 24: "3.4.22", 27: "3.4.24", 31: "3.4.28",
        34: "3.4.29", 35: "3.4.30", 39: "3.4.33",
    },
    "CXXABI": {
        5: "1.3.1", 12: "1.3.3", 17: "1.3.7", 24: "1.3.10", 27: "1.3.11", 31: "1.3.12",
        34: "1.3.13", 39: "1.3.15",
    },
    "GCC": {5: "4.2.0", 12: "4.3.0", 17: "4.8.0", 27: "7.0.0", 35: "12.0.0", 39: "14.0.0"},
    "LIBATOMIC": {24: "1.2"},
    "ZLIB": {12: "1.2.2.4", 17: "1.2.5.2", 27: "1.2.9", 37: "1.2.12"},
}
# fmt: on
UNNUMBERED = {"CXXABI_TM_1": 17, "CXXABI_FLOAT128": 24, "GLIBC_ABI_DT_RELR": 36}
LATER_LIBRARIES = {"libexpat.so.1": 12, "libmvec.so.1": 24}

_ZLIB_ONLY_FROM = {
    34: "uncompress2",
    36: "bi_windup crc_fold_512to32 crc_fold_copy crc_fold_init deflate_medium fill_window "
    "flush_pending longest_match slide_hash_sse static_ltree x86_check_features "
    "x86_cpu_has_pclmul x86_cpu_has_sse2 x86_cpu_has_sse42",
    37: "crc32_combine_gen crc32_combine_gen64 crc32_combine_op",
    math.inf: "_dist_code _length_code _tr_align _tr_flush_block _tr_init _tr_stored_block "
    "_tr_tally adler32_default crc32_acle crc32_le_vgfm_16 crc32_neon crc32_vpmsum "
    "crc32_z_default deflate_copyright gzflags inflate_copyright inflate_fast inflate_table "
    "z_errmsg z_vstring zcalloc zcfree",
}
# Symbols that only some builds export: the library, if not Python itself, and the first safe N.
UNPORTABLE_SYMBOLS: dict[str, tuple[str, float]] = {
    **{name: ("libz.so.1", n) for n, names in _ZLIB_ONLY_FROM.items() for name in names.split()},
    **dict.fromkeys(("PyFPE_jbuf", "PyFPE_dummy", "PyFPE_counter"), ("", math.inf)),
}

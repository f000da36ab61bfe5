"""A stand-in for SGLang's repository: its kernels, Python package, Rust extension and gateway."""

from rehearsal.native import kernel

KERNELS = "python/sglang/kernels/aot"

_PYO3 = 'pyo3 = { version = "0.27", default-features = false, features = ["extension-module"] }'


def _rust_module(name, answer):
    """Through PyO3's plain C interface, which compiles without its macros."""
    return f"""
        use pyo3::ffi::*;

        static mut DEFINITION: PyModuleDef = PyModuleDef {{
            m_base: PyModuleDef_HEAD_INIT, m_name: c"{name}".as_ptr(), m_doc: {answer}.as_ptr(), m_size: -1,
            m_methods: 0 as _, m_slots: 0 as _, m_traverse: None, m_clear: None, m_free: None,
        }};

        #[no_mangle]
        pub unsafe extern "C" fn PyInit_{name}() -> *mut PyObject {{
            PyModule_Create(&raw mut DEFINITION)
        }}
    """


def policy(name):
    """The gateway's code. The module's `__doc__` is this name and the day of its build."""
    text = f'concat!("{name} ", env!("BUILD_TIME"), "\\0").as_bytes()'
    return f"pub const NAME: &std::ffi::CStr = unsafe {{ std::ffi::CStr::from_bytes_with_nul_unchecked({text}) }};\n"


_KERNELS = {
    f"{KERNELS}/csrc/ops.cu": kernel("common_ops"),
    f"{KERNELS}/python/sgl_kernel/__init__.py": "from sgl_kernel import common_ops\n",
    f"{KERNELS}/CMakeLists.txt": 'message(FATAL_ERROR "this one is for CUDA")\n',
    f"{KERNELS}/pyproject.toml": """
        [build-system]
        requires = ["scikit-build-core>=0.10", "torch==2.14.0"]
        build-backend = "scikit_build_core.build"

        [project]
        name = "sglang-kernel"
        version = "0.4.7"
        dependencies = ["torch==2.14.0"]

        [tool.scikit-build]
        wheel.py-api = "cp310"
        wheel.packages = ["python/sgl_kernel"]
    """,
    f"{KERNELS}/pyproject_rocm.toml": '[project]\nname = "sglang-kernel"\nversion = "0.4.7"\n',
    f"{KERNELS}/setup_rocm.py": """
        import os
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension

        assert os.environ["AMDGPU_TARGET"] in ("gfx942", "gfx950", "gfx1250")
        setup(
            packages=["sgl_kernel"],
            package_dir={"": "python"},
            ext_modules=[CUDAExtension("sgl_kernel.common_ops", ["csrc/ops.cu"])],
            cmdclass={"build_ext": BuildExtension},
        )
    """,
    "3rdparty/amd/wheel/sgl-kernel/rocm_hipify.py": """
        from torch.utils.cpp_extension import CUDAExtension

        CUDAExtension("sgl_kernel.common_ops", ["csrc/ops.cu"])
    """,
    "3rdparty/amd/wheel/sgl-kernel/CMakeLists_rocm.txt": """
        cmake_minimum_required(VERSION 3.24)
        set(CMAKE_HIP_ARCHITECTURES $ENV{AMDGPU_TARGET})
        project(sgl_kernel CXX)
        enable_language(HIP)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
        python_add_library(common_ops MODULE USE_SABI ${SKBUILD_SABI_VERSION} WITH_SOABI csrc/ops.hip)
        install(TARGETS common_ops DESTINATION sgl_kernel)
    """,
}

_PYTHON = {
    "python/pyproject.toml": "This one is for CUDA.\n",
    "python/pyproject_other.toml": """
        [project]
        name = "sglang"
        dynamic = ["version"]
        dependencies = ["numpy"]

        [project.optional-dependencies]
        # The second is how XGrammar brings in a published tvm-ffi.
        runtime_common = ["einops", "xgrammar"]
        srt_hip = ["sglang[runtime_common]", "torch", "plugin @ git+https://example.invalid/plugin"]
        all_hip = ["sglang[srt_hip]"]
        all_hip_rocm724 = ["sglang[srt_hip]", "torchvision"]
        models = ["transformers"]

        [tool.setuptools.packages.find]
        include = ["sglang*"]

        [tool.setuptools_scm]
        root = ".."
        version_file = "sglang/_version.py"
    """,
    "python/setup.py": """
        import os
        from setuptools import setup

        if os.environ.get("SGLANG_BUILD_RUST_EXTS") == "none":
            setup()
        else:
            from setuptools_rust import RustExtension

            target = "sglang.srt.rust_extensions._multimodal"
            setup(rust_extensions=[RustExtension(target, "../rust/sglang-mm/Cargo.toml", debug=True)])
    """,
    "python/sglang/__init__.py": "import einops\nfrom sglang._version import __version__\n",
    "python/sglang/srt/rust_extensions/__init__.py": "",
    "python/sglang/srt/configs/device_name=AMD_Instinct_MI300X,dtype=fp8.json": "{}\n",
    "rust/Cargo.toml": '[workspace]\nmembers = ["sglang-mm"]\nresolver = "2"\n',
    "rust/sglang-mm/Cargo.toml": f"""
        [package]
        name = "sglang-mm"
        version = "0.1.0"
        edition = "2021"

        [lib]
        crate-type = ["cdylib"]

        [dependencies]
        {_PYO3}
    """,
    "rust/sglang-mm/src/lib.rs": _rust_module("_multimodal", 'c"multimodal"'),
}

_GATEWAY = {
    "sgl-model-gateway/Cargo.toml": """
        [package]
        name = "sgl-model-gateway"
        version = "0.3.2"
        edition = "2021"

        [features]
        vendored-openssl = []

        [dependencies]
        itoa = "1"
        [build-dependencies]
        chrono = { version = "0.4", default-features = false, features = ["now"] }

        # Not a dependency, so that the real crate is not fetched.
        [package.metadata.held]
        smg-auth = "~1.0.0"

        [[bench]]
        name = "routing"
    """,
    "sgl-model-gateway/benches/routing.rs": "",
    "sgl-model-gateway/build.rs": """
        fn main() {
            println!("cargo:rustc-env=BUILD_TIME={}", chrono::Utc::now().format("%Y-%m-%d"));
            assert!(include_str!("Cargo.toml").contains(r#"smg-auth = "=1.0.0""#));
            let out = format!("-o{}/scheduler.pb", std::env::var("OUT_DIR").unwrap());
            let mut protoc = std::process::Command::new("protoc");
            assert!(protoc.args([&out, "src/scheduler.proto"]).status().unwrap().success());
        }
    """,
    "sgl-model-gateway/src/scheduler.proto": 'syntax = "proto3";\nimport "google/protobuf/struct.proto";\n',
    "sgl-model-gateway/src/lib.rs": '#[cfg(feature = "vendored-openssl")]\npub mod policy;\n',
    "sgl-model-gateway/src/policy.rs": policy("round robin"),
    "sgl-model-gateway/bindings/python/Cargo.toml": f"""
        [package]
        name = "sgl-model-gateway-python"
        version = "0.3.2"
        edition = "2021"

        [lib]
        name = "sglang_router_rs"
        crate-type = ["cdylib"]

        [features]
        vendored-openssl = ["sgl-model-gateway/vendored-openssl"]

        [dependencies]
        sgl-model-gateway = {{ path = "../.." }}
        {_PYO3}
    """,
    "sgl-model-gateway/bindings/python/pyproject.toml": """
        [build-system]
        requires = ["maturin>=1.0,<2.0"]
        build-backend = "maturin"

        [project]
        name = "sglang-router"
        version = "0.3.2"
        dependencies = ["orjson"]

        [tool.maturin]
        python-source = "src"
        module-name = "sglang_router.sglang_router_rs"
    """,
    "sgl-model-gateway/bindings/python/src/lib.rs": _rust_module(
        "sglang_router_rs", "sgl_model_gateway::policy::NAME"
    ),
    "sgl-model-gateway/bindings/python/src/sglang_router/__init__.py": "import orjson\n",
}

SGLANG = {**_KERNELS, **_PYTHON, **_GATEWAY}

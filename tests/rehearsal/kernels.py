"""Stand-ins for the kernel libraries. Each has its project's build system and makes its demands."""

from rehearsal.native import kernel, module

COMPOSABLE_KERNEL = {"include/ck.hpp": "#pragma once\n"}

AITER = {
    "requirements.txt": "psutil\npytest\n",
    "MANIFEST.in": "graft aiter\n",
    "pyproject.toml": """
        [tool.setuptools_scm]
        fallback_version = "0.1.0"
    """,
    "setup.py": """
        import os, subprocess, sysconfig
        import psutil, torch
        from setuptools import setup

        assert os.environ["AITER_USE_SYSTEM_TRITON"] == "1", "would download Triton"
        assert os.environ["ENABLE_CK"] == "0" or os.environ["GPU_ARCHS"] != "gfx1250", "CK has no gfx1250"
        if os.environ.get("PREBUILD_KERNELS") == "1":
            subprocess.check_call([
                "/opt/rocm/bin/hipcc", "-shared", "-fPIC", "--offload-arch=" + os.environ["GPU_ARCHS"],
                "-I" + sysconfig.get_path("include"), "-include", "3rdparty/composable_kernel/include/ck.hpp",
                "csrc/core.hip", "-o", "aiter/jit/module_core.so",
            ])
        setup(
            name="amd-aiter",
            use_scm_version=True,
            packages=["aiter", "aiter.jit"],
            include_package_data=True,
            install_requires=["psutil"],
            setup_requires=["psutil", "setuptools_scm", "vcs_versioning"],
        )
    """,
    "aiter/__init__.py": "import importlib.util\nif importlib.util.find_spec('aiter.jit.module_core'):\n    from aiter.jit import module_core\n",
    "aiter/jit/__init__.py": "",
    "csrc/core.hip": kernel("module_core"),
}

FHT = {
    "setup.py": """
        import os, sys
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension

        if "bdist_wheel" in sys.argv:
            assert os.getenv("FAST_HADAMARD_TRANSFORM_FORCE_BUILD") == "TRUE", "would download a wheel"
        setup(
            name="fast_hadamard_transform",
            version="1.0",
            packages=["fast_hadamard_transform"],
            ext_modules=[CUDAExtension("fast_hadamard_transform_cuda", ["csrc/transform.hip"])],
            cmdclass={"build_ext": BuildExtension},
            install_requires=["ninja", "packaging", "torch"],
        )
    """,
    "fast_hadamard_transform/__init__.py": "import fast_hadamard_transform_cuda\n",
    "csrc/transform.hip": kernel("fast_hadamard_transform_cuda"),
}

TVM_FFI = {
    "pyproject.toml": """
        [build-system]
        requires = ["cython", "scikit-build-core", "setuptools-scm"]
        build-backend = "scikit_build_core.build"

        [project]
        name = "apache-tvm-ffi"
        dynamic = ["version"]

        [tool.setuptools_scm]

        [tool.scikit-build]
        metadata.version.provider = "scikit_build_core.metadata.setuptools_scm"
        wheel.packages = ["python/tvm_ffi"]
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(tvm_ffi C)
        add_library(tvm_ffi SHARED ffi.c)
        install(TARGETS tvm_ffi DESTINATION tvm_ffi/lib)
    """,
    "ffi.c": "int tvm_ffi_version(void) { return 1; }\n",
    "python/tvm_ffi/__init__.py": "",
}

TVM = {"cmake/config.cmake": 'set(USE_CUDA ON CACHE BOOL "")\n'}

TILELANG = {
    "pyproject.toml": """
        [build-system]
        requires = ["cython", "patchelf", "scikit-build-core", "z3-solver"]
        build-backend = "scikit_build_core.build"

        [project]
        name = "tilelang"
        version = "0.1.7"
        dependencies = [
            "apache-tvm-ffi~=0.1.0",
            "cloudpickle",
            "torch",
            "torch-c-dlpack-ext; python_version < '3.14'",
            "z3-solver>=4.13.0",
        ]
    """,
    "CMakeLists.txt": r"""
        cmake_minimum_required(VERSION 3.26)
        project(tilelang C)
        find_program(SCCACHE sccache)
        if(SCCACHE)
          set(CMAKE_C_COMPILER_LAUNCHER ${SCCACHE})
        endif()
        include(3rdparty/tvm/cmake/config.cmake)
        if(USE_CUDA OR NOT USE_ROCM OR NOT EXISTS "${ROCM_PATH}/include/hip")
          message(FATAL_ERROR "not configured for ROCm")
        endif()
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        find_library(Z3 z3 PATHS "${Python_SITEARCH}/z3/lib" NO_DEFAULT_PATH REQUIRED)
        find_library(FFI tvm_ffi PATHS "${Python_SITEARCH}/tvm_ffi/lib" REQUIRED)
        python_add_library(wrapper MODULE wrapper.c WITH_SOABI)
        target_link_libraries(wrapper PRIVATE ${Z3} ${FFI})
        set_target_properties(wrapper PROPERTIES INSTALL_RPATH "\$ORIGIN/../z3/lib:\$ORIGIN/../tvm_ffi/lib")
        install(TARGETS wrapper DESTINATION tilelang)
    """,
    "wrapper.c": module(
        "wrapper",
        declare="const char* Z3_get_full_version(void); int tvm_ffi_version(void);",
        answer='Py_BuildValue("si", Z3_get_full_version(), tvm_ffi_version())',
    ),
    "tilelang/__init__.py": "import cloudpickle, tvm_ffi\nfrom tilelang import wrapper\n",
}

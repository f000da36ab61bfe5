"""Stand-ins for the transfer libraries. Each has its project's build system and makes its demands."""

from rehearsal.native import module

SPDLOG = {"include/spdlog.h": "#pragma once\n"}

MORI = {
    "README.md": "MoRI\n",
    "pyproject.toml": """
        [project]
        name = "amd_mori"
        dynamic = ["version"]

        [tool.setuptools_scm]
        fallback_version = "0.1.0"
    """,
    "setup.py": """
        import os, shutil, subprocess
        import Cython
        from setuptools import Extension, setup
        from setuptools.command.build_ext import build_ext

        assert int(Cython.__version__.split(".")[0]) >= 3

        class CMake(build_ext):
            def run(self):
                options = {"GPU_TARGETS": os.environ["MORI_GPU_ARCHS"], "BUILD_UMBP": os.getenv("BUILD_UMBP", "ON")}
                defines = [f"-D{name}={value}" for name, value in options.items()]
                subprocess.check_call(["cmake", "-GNinja", "-S.", "-Bbuild/cmake", *defines])
                subprocess.check_call(["cmake", "--build", "build/cmake"])
                shutil.copy("build/cmake/libmori_pybinds.so", f"{self.build_lib}/mori")
                shutil.copytree("src", f"{self.build_lib}/mori/_jit-sources/src")

        setup(
            packages=["mori", "mori.jit"],
            package_dir={"": "python"},
            ext_modules=[Extension("mori", [])],
            cmdclass={"build_ext": CMake},
        )
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.19)
        project(mori C)
        if(BUILD_UMBP)
          find_package(gRPC REQUIRED)
        endif()
        # What the pip SDK's own CMake files and headers reach for.
        if(EXISTS /opt/rocm/lib/rocm_sysdeps)
          find_package(NUMA CONFIG REQUIRED)
          add_compile_options(-include sysdeps.h)
        endif()
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        add_library(mori_pybinds MODULE src/pybinds.c)
        target_include_directories(mori_pybinds PRIVATE 3rdparty/spdlog/include)
        target_compile_definitions(mori_pybinds PRIVATE ARCH="${GPU_TARGETS}")
        target_link_libraries(mori_pybinds Python::Module ibverbs pci)
    """,
    "src/pybinds.c": module(
        "libmori_pybinds",
        *("infiniband/verbs.h", "pci/pci.h", "spdlog.h"),
        answer='Py_BuildValue("sii", ARCH, !!pci_alloc(), !!ibv_port_state_str(IBV_PORT_DOWN))',
    ),
    "src/cast_kernel.hip": "#include <hip/hip_runtime.h>\n__global__ void cast() {}\n",
    # As in MoRI, importing the package alone loads no library.
    "python/mori/__init__.py": "",
    "python/mori/cpp.py": "from mori.libmori_pybinds import answer\n",
    "python/mori/io.py": "import mori.cpp\nclass IOEngine: pass\n",
    "python/mori/ops.py": "import mori.cpp\nclass EpDispatchCombineOp: pass\n",
    "python/mori/jit/__init__.py": "",
    "python/mori/jit/core.py": """
        import os, pathlib, subprocess
        def compile_genco(name):
            source = pathlib.Path(__file__).parents[1] / f"_jit-sources/src/{name}.hip"
            out = f"{os.environ['MORI_JIT_CACHE_DIR']}/{name}.hsaco"
            arch = f"--offload-arch={os.environ['MORI_GPU_ARCHS']}"
            subprocess.check_call(["/opt/rocm/bin/hipcc", "--genco", arch, source, "-o", out])
            return out
    """,
}

UCX = {
    "autogen.sh": "#!/bin/sh\nexec autoreconf --install\n",
    "configure.ac": """
        AC_INIT([ucx], [1.19])
        AM_INIT_AUTOMAKE([foreign no-dependencies])
        AC_PROG_CC
        LT_INIT
        AC_ARG_WITH([rocm])
        CPPFLAGS="-I$with_rocm/include/hsa"
        LDFLAGS="-L$with_rocm/lib"
        AC_CHECK_LIB([hsa-runtime64], [hsa_init], [rocm=:rocm], [AC_MSG_WARN([ROCm not found])])
        AC_CHECK_LIB([ibverbs], [ibv_get_device_list], [ib=:ib])
        AM_CONDITIONAL([HAVE_ROCM], [test -n "$rocm"])
        AC_DEFINE_UNQUOTED([uct_MODULES], ["$ib$rocm"])
        AC_CONFIG_FILES([Makefile])
        AC_OUTPUT
    """,
    "Makefile.am": """
        bin_PROGRAMS = ucx_info
        ucx_info_LDADD = libucp.la
        lib_LTLIBRARIES = libucp.la
        include_HEADERS = ucp.h
        moduledir = $(libdir)/ucx
        if HAVE_ROCM
        module_LTLIBRARIES = libuct_rocm.la
        libuct_rocm_la_LIBADD = -lhsa-runtime64
        endif
    """,
    # The base has a libucp.so.0 too, without this function.
    "ucp.h": 'const char* ucp_modules(void) __asm__("ucp_modules");  // Unmangled in C++.\n',
    "libucp.c": "const char* ucp_modules(void) { return uct_MODULES; }\n",
    "libuct_rocm.c": "#include <hsa.h>\nint uct_rocm_init(void) { return hsa_init(); }\n",
    "ucx_info.c": """
        #include <stdio.h>
        #include "ucp.h"
        int main(void) { printf("#define uct_MODULES %s\\n", ucp_modules()); }
    """,
}

TASKFLOW = {
    "CMakeLists.txt": "project(Taskflow VERSION 3.10.0 LANGUAGES CXX)\n",
    "taskflow/taskflow.hpp": "#pragma once\n",
}

ABSEIL = {
    "meson.build": """
        project('abseil-cpp')
        absl_log_dep = declare_dependency(include_directories: '.')
    """,
    "absl_log.h": "#pragma once\n",
}


def nixl(abseil_url, abseil_sha256):
    wrap = "[wrap-file]\ndirectory = {0}\nsource_filename = {0}.tar\nsource_url = {1}\nsource_hash = {2}\n"
    return {
        "subprojects/abseil-cpp.wrap": wrap.format("abseil-cpp", abseil_url, abseil_sha256),
        # As in NIXL, this one's checksum is stale.
        "subprojects/taskflow.wrap": wrap.format("taskflow", abseil_url, "0" * 64),
        "pyproject.toml": """
            [build-system]
            requires = ["meson-python", "patchelf", "pybind11", "pyyaml"]
            build-backend = "mesonpy"

            [project]
            name = "nixl-cu12"
            version = "1.4.0"
            dependencies = ["numpy", "torch"]
        """,
        "meson_options.txt": "".join(
            f"option('{name}', type: 'string')\n"
            for name in ("enable_plugins", "ucx_path", "wheel_variant")
        ),
        "meson.build": """
            project('nixl', 'cpp', default_options: ['werror=true'])
            if dependency('absl_base', required: false).found()
              error('a system Abseil would be mixed with ours')
            endif
            uv = find_program('uv', required: false)
            if uv.found()
              custom_target('meta', output: 'meta.whl', command: [uv, 'build'], build_by_default: true)
            endif
            ucx = get_option('ucx_path')
            needs = [
              subproject('abseil-cpp').get_variable('absl_log_dep'),
              dependency('taskflow', version: '>=3.10', fallback: ['taskflow', 'taskflow_dep']),
              declare_dependency(compile_args: '-I' + ucx / 'include', link_args: ['-L' + ucx / 'lib', '-lucp']),
            ]
            package = 'nixl_' + get_option('wheel_variant')
            python = import('python').find_installation(pure: false)
            python.install_sources('__init__.py', '_api.py', subdir: package)
            python.extension_module('_bindings', 'bindings.cpp', dependencies: needs, subdir: package, install: true,
                                    cpp_args: '-DPLUGINS="@0@"'.format(get_option('enable_plugins')))
        """,
        "bindings.cpp": module(
            "_bindings",
            *("absl_log.h", "taskflow/taskflow.hpp", "ucp.h"),
            declare="#warning NIXL does not compile without warnings",
            answer='Py_BuildValue("ss", PLUGINS, ucp_modules())',
        ),
        "__init__.py": "",
        "_api.py": """
            from . import _bindings

            nixl_agent_config = dict

            class nixl_agent:
                def __init__(self, name, config):
                    self.plugins, _ = _bindings.answer()

                def get_plugin_list(self):
                    return self.plugins.split(",")
        """,
    }


YALANTINGLIBS = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.1)
        project(yalantinglibs NONE)
        install(FILES yalantinglibsConfig.cmake DESTINATION lib/cmake/yalantinglibs)
    """,
    "yalantinglibsConfig.cmake": "",
}

MOONCAKE = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.16)
        project(mooncake CXX)
        option(BUILD_UNIT_TESTS "" ON)
        if(BUILD_UNIT_TESTS OR NOT (ENABLE_MULTI_PROTOCOL AND USE_ETCD AND USE_HIP AND WITH_STORE))
          message(FATAL_ERROR "not configured as SGLang needs it")
        endif()
        find_package(yalantinglibs CONFIG REQUIRED)
        find_package(yaml-cpp REQUIRED)
        find_package(Python3 REQUIRED COMPONENTS Interpreter Development.Module)

        set(ETCD ${CMAKE_BINARY_DIR}/libetcd_wrapper.so)
        add_custom_command(OUTPUT ${ETCD} WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/mooncake-common/etcd
          COMMAND go mod tidy COMMAND go build -buildmode=c-shared -o ${ETCD} etcd_wrapper.go)
        add_custom_target(etcd DEPENDS ${ETCD})
        install(FILES ${ETCD} DESTINATION lib)

        python3_add_library(engine MODULE engine.cpp)
        add_dependencies(engine etcd)
        target_link_libraries(engine PRIVATE -L${CMAKE_BINARY_DIR} etcd_wrapper yaml-cpp)
        install(TARGETS engine DESTINATION ${Python3_SITEARCH}/mooncake)
        install(FILES __init__.py DESTINATION ${Python3_SITEARCH}/mooncake)
        install(PROGRAMS mooncake_master DESTINATION bin)
    """,
    "engine.cpp": module(
        "engine",
        "yaml-cpp/yaml.h",
        declare='extern "C" int EtcdPort();',
        answer='Py_BuildValue("ii", EtcdPort(), YAML::Load("1").as<int>())',
    ),
    "__init__.py": "",
    "mooncake_master": "#!/bin/sh\n",
    "mooncake-common/etcd/go.mod": "module wrapper\n\ngo 1.21\n\nrequire example.com/etcd v1.0.0\n",
    "mooncake-common/etcd/etcd_wrapper.go": """
        package main

        import "C"
        import "example.com/etcd"

        //export EtcdPort
        func EtcdPort() C.int { return etcd.Port }

        func main() {}
    """,
}

dockerfile_stages(
    name="rocm",
    source="docker/rocm.Dockerfile",
    flavors=["docker/flavors/*.toml"],
    build_args={
        "BASE_IMAGE": "{base}",
        "GPU_ARCH": "{arch}",
        "GPU_ARCHS": "{archs}",
        # Gives sealed stages fixed times, and so the same digest on every machine.
        "SOURCE_DATE_EPOCH": "315532800",
    },
)

# What the integration tests copy. A change to any of it must keep them from passing from cache.
files(name="launcher", sources=["pants", "build-support/*"])

files(
    name="recipes",
    sources=["BUILD", "3rdparty/**", "docker/**", "src/hip/**", "tests/images/*", "!3rdparty/python"],
)

dockerfile_stages(
    name="rocm",
    source="docker/rocm.Dockerfile",
    flavors=["docker/flavors/*.toml"],
    build_args={"BASE_IMAGE": "{base}", "GPU_ARCH": "{arch}", "GPU_ARCHS": "{archs}"},
)

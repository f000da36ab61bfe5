release_images(
    name="probe",
    dockerfile="//:rocm",
    stage="probe",
    registries=["localhost:5000"],
    repository="rocm-probe",
    image_tags=["{flavor_tag}-{arch}"],
)

release_images(
    name="transfer",
    dockerfile="//:rocm",
    stage="transfer",
    registries=["localhost:5000"],
    repository="rocm-transfer",
    image_tags=["{flavor_tag}-{arch}"],
)

release_images(
    name="sglang-cpu",
    dockerfile="//:rocm",
    stage="sglang-cpu",
    registries=["localhost:5000"],
    repository="sglang-cpu",
    image_tags=["v{version}-{flavor_tag}-{arch}"],
    version_from="sglang-wheel",
)

kernel_wheels(name="rocm-probe", dockerfile="//:rocm", stage="rocm-probe")

wheel_index(name="probe-index", wheels=[":rocm-probe"], upload_to="dist/whl/files", index="dist/whl")

release_images(
    name="sglang",
    dockerfile="//:rocm",
    stage="sglang",
    registries=["docker.io"],
    repository="lmsysorg/sglang",
    nightly_repositories=["rocm/sgl-dev", "lmsysorg/sglang-rocm"],
    image_tags=["v{version}-{flavor_tag}-{arch_tag}"],
    version_from="sglang",
)

kernel_wheels(name="sglang-kernel", dockerfile="//:rocm", stage="sglang-kernel")

wheel_index(
    name="sglang-index",
    wheels=[":sglang-kernel"],
    upload_to="github:sgl-project/whl",
    index="git+https://github.com/sgl-project/whl.git",
)

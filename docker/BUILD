release_images(
    name="probe",
    dockerfile="//:rocm",
    stage="probe",
    repository="rocm-probe",
    image_tags=["{flavor_tag}-{arch}"],
)

kernel_wheels(name="rocm-probe", dockerfile="//:rocm", stage="rocm-probe")

release_images(
    name="sglang",
    dockerfile="//:rocm",
    stage="sglang",
    image_tags=["{flavor_tag}-{arch_tag}"],
)

kernel_wheels(name="sglang-kernel", dockerfile="//:rocm", stage="sglang-kernel")

resource(name="programs", source="programs.py")

image_tests(name="probe", sources=["test_probe.py"], images=["docker:probe"])

image_tests(
    name="transfer",
    sources=["test_transfer.py"],
    images=["docker:transfer"],
    dependencies=[":programs"],
)

image_tests(
    name="two-nodes",
    sources=["test_two_nodes.py"],
    images=["docker:transfer"],
    roles=["sender", "receiver"],
    hosts=2,
    rdma=True,
)

image_tests(
    name="sglang-cpu",
    sources=["test_sglang_cpu.py", "test_transfer.py"],
    images=["docker:sglang-cpu"],
    dependencies=[":programs"],
)

image_tests(
    name="sglang",
    sources=["test_sglang.py"],
    images=["docker:sglang"],
    dependencies=[":programs"],
)

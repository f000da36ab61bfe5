image_tests(name="probe", sources=["test_probe.py"], images=["docker:probe"])

image_tests(name="sglang", sources=["test_sglang.py"], images=["docker:sglang"])

python_sources(
    name="support",
    sources=["support/*.py", "rehearsal/*.py", "unit/**/*.py", "!**/test_*.py", "!**/conftest.py"],
)

# They need Pants' own environment, in which integration/test_rules.py runs them.
files(name="rules", sources=["rules/*.py"])

python_test_utils(name="conftest", sources=["integration/conftest.py"])

python_tests(
    name="unit",
    sources=["unit/**/test_*.py"],
    # The command is also run as a process, which imports cannot show.
    dependencies=["src/python:library", "3rdparty/python:requirements#pip"],
    # Starting pytest for each file would take longer than most of the tests.
    batch_compatibility_tag="unit",
    timeout=300,
    overrides={
        "unit/backend/test_bridge.py": {"dependencies": ["src/python:backend", "src/python:library"]},
    },
)

INTEGRATION = ["src/python:backend", "src/python:library", "//:launcher"]

python_tests(
    name="integration",
    sources=["integration/test_*.py"],
    dependencies=INTEGRATION,
    extra_env_vars=[
        *("CI", "HOME", "PINWHEEL_CACHE", "PINWHEEL_DEBIAN_MIRROR", "XDG_CACHE_HOME"),
        *("PINWHEEL_TEST_PANTS", "PINWHEEL_TEST_WHEEL", "PINWHEEL_FULL_REHEARSAL", "PYENV_ROOT"),
        *("PINWHEEL_TEST_FRONTEND", "PINWHEEL_TEST_IMAGE_STORE"),
        *("PINWHEEL_TEST_DOCKERD", "PINWHEEL_TEST_BUILDKITD", "PINWHEEL_TEST_DRIVER"),
        *("PINWHEEL_FAULT_INJECTIONS", "PINWHEEL_FAULT_SEED"),
        *("PINWHEEL_SEQUENCE_STEPS", "PINWHEEL_SEQUENCE_SEED", "PINWHEEL_LOCK_CASES"),
        *("DOCKER_CONFIG", "DOCKER_CONTEXT", "DOCKER_HOST"),
        *("SSL_CERT_DIR", "SSL_CERT_FILE", "PIP_CERT", "PIP_INDEX_URL"),
        *("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"),
    ],
    timeout=900,
    overrides={
        (
            "integration/test_command.py",
            "integration/test_both_ways.py",
            "integration/test_housekeeping.py",
            "integration/test_doctor.py",
            "integration/test_engine_features.py",
            "integration/test_engines.py",
            "integration/test_image_tests.py",
            "integration/test_python_pins.py",
        ): {
            "dependencies": [*INTEGRATION, "3rdparty/python:requirements#pip"],
        },
        ("integration/test_api.py", "integration/test_develop.py", "integration/test_first_release.py"): {
            "dependencies": [*INTEGRATION, "//:manual", "3rdparty/python:requirements#pip"],
        },
        ("integration/test_bake_files.py", "integration/test_build_action.py"): {"dependencies": [*INTEGRATION, "//:action"]},
        "integration/test_compiler_caches.py": {"dependencies": [*INTEGRATION, "//:recipes"]},
        "integration/test_rules.py": {"dependencies": [*INTEGRATION, ":rules"]},
        (
            "integration/test_install.py",
            "integration/test_compile_jobs.py",
            "integration/test_hermetic.py",
            "integration/test_mori_bump.py",
            "integration/test_rehearsal.py",
            "integration/test_release.py",
            "integration/test_selection.py",
            "integration/test_workflows.py",
        ): {"dependencies": ["//:repository", "3rdparty/python:requirements#pip"]},
    },
)

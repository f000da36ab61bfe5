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
    compiler_caches=["ccache"],
)

resources(name="project", sources=["pyproject.toml", "README.md"])

python_distribution(
    name="wheel",
    dependencies=[":project", "src/python:backend", "src/python:library"],
    provides=python_artifact(name="pants-pinwheel"),
    generate_setup=False,
    sdist=False,
)

pex_binary(
    name="pinwheel",
    entry_point="pinwheel.cli.main:main",
    # pytest is imported only inside images.
    dependencies=["src/python:library", "!!3rdparty/python:requirements#pytest"],
    # zstandard is compiled, so the file holds a wheel of it for each Python.
    complete_platforms=[":platforms"],
    shebang="/usr/bin/env python3",
    output_path="pinwheel.pex",
)

files(name="platforms", sources=["build-support/platforms/*.json"])

# What the integration tests copy. A change to any of it must keep them from passing from cache.
files(name="launcher", sources=["pants", "build-support/*"])

files(name="action", sources=["action.yml", "build-push/action.yml"])

files(name="workflows", sources=[".github/**"])

files(name="manual", sources=[f"docs/{page}.md" for page in ("adopt", "api", "bump", "develop", "first-release", "reference", "tutorial")])

files(
    name="recipes",
    sources=["BUILD", "3rdparty/**", "docker/**", "src/hip/**", "tests/images/*", "!3rdparty/python"],
)

files(
    name="configuration",
    sources=[".gitignore", "pants.toml", "3rdparty/python/*", "src/python/BUILD"],
)

target(
    name="repository",
    dependencies=[
        *(":action", ":configuration", ":launcher", ":manual", ":platforms", ":project", ":recipes"),
        *(":workflows", "src/python:backend", "src/python:library"),
    ],
)

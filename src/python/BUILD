python_sources(name="library", sources=["pinwheel/**/*.py"], dependencies=[":data"])

python_sources(name="backend", sources=["pinwheel_pants/**/*.py"], dependencies=[":data"])

resources(name="data", sources=["**/*.txt", "**/*.html", "**/py.typed", "**/scripts/*"])

"""Files in version 1 of each format, as commit 3e578cb read and wrote them. Never edit these."""

CHECKOUT = {
    "Dockerfile": "FROM scratch AS lib-src\nFROM localhost/base:1 AS build\nARG ARCH\nRUN --network=none --mount=from=lib-src,target=/src make\nFROM scratch AS lib\nCOPY --from=build /out/ /\nFROM localhost/base:1 AS app\nCOPY --from=lib / /\n",
    "Dockerfile.lock": '{\n  "bases": {\n    "localhost/base:1": "sha256:bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"\n  },\n  "format": 1,\n  "packages": {\n    "app": {\n      "deb make": "4.4"\n    }\n  }\n}\n',
    "lib/pin.toml": 'format = 1\nrepo = "https://git.invalid/lib"\nref = "v1"\ncommit = "1111111111111111111111111111111111111111"\n',
    "new.toml": 'format = 1\nimages = ["app"]\n[architectures]\ngfx942 = "mi30x"\n[pins.lib]\ncommit = "2222222222222222222222222222222222222222"\n',
}

STORE = {
    "cache/store/v1/base/e02a67269d966ebad55d6c6b6948f71fa37334d69db9c00042f2eeb6a843ab24.json": '{"format": 1, "kind": "base", "key": "localhost/base:1@sha256:bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb linux/amd64", "value": {"image": "sha256:bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", "run": "run"}, "sha256": "e3ae0f897f57a5aa919636f0444fb89b953d22f6f7416a9016fba84674b62c4d"}',
    "cache/store/v1/files/194323312537710e3506dc9969984e1f95b37e3aa0adde4b6fb5bfdaba5afb72.json": '{"format": 1, "kind": "files", "key": "sha256:cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc", "value": {"hash": "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff", "run": "run"}, "sha256": "12c119fd03f89f8aa4afc382ed990b9b2efdf4ecbf968dcb83d309def2f65f04"}',
    "cache/store/v1/pin/815f430eed8e206c461f38f7488aea674c8fb5badd9d8b1842ecd626fbd28cf7.json": '{"format": 1, "kind": "pin", "key": "6636b9ee719e37b73a98a4da2d31698470c82d336490457c60c89f71dfac4732", "value": {"tree": "dddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddd", "run": "run"}, "sha256": "32a2620ec161941f06d023c670c49f62cce690d9aa09ebc5e4fe1f3c31c37234"}',
    "cache/store/v1/stage/082ca08d2931e35246b46b5363d6ecdb696d1064703e41da00032de6d9cdad94.json": '{"format": 1, "kind": "stage", "key": "f791d257fa4d406aa12cc01173c2fdf594963add08330312032d65e558f0ef79", "value": {"image": "sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "args": {}, "run": "run"}, "sha256": "b6e8d0f9523bc6012a8e519bdb896f92254c407347d585c6dbc0cff42d9750d3"}',
    "cache/store/v1/stage/efb33fe3eb7c944ddf4c38a0e02ed168d3dc208fd1a1b6f7aabcb8b413e2a0c9.json": '{"format": 1, "kind": "stage", "key": "cabf466d6bce1476e9c1a266643a7f2ce7e50477704b867cef8eb06dda8d4506", "value": {"image": "sha256:cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc", "args": {}, "run": "run"}, "sha256": "dee8420478fc0d6042ea9a29807781719efc7cc9220ecfaf0aee9c4cba377ad4"}',
}

INDEX = {
    "index.html": '<!DOCTYPE html>\n<meta charset="utf-8">\n<meta name="pypi:repository-version" content="1.0">\n<title>Package index</title>\n<a href="rocm1000/">rocm1000</a><br>\n',
    "index.json": '{\n "meta": {\n  "api-version": "1.0",\n  "_generator": "pinwheel"\n },\n "projects": [\n  {\n   "name": "rocm1000"\n  }\n ]\n}\n',
    "rocm1000/demo/index.html": '<!DOCTYPE html>\n<meta charset="utf-8">\n<meta name="pypi:repository-version" content="1.0">\n<title>Package index</title>\n<a href="https://files.invalid/demo-1.0%2Brocm1000-py3-none-any.whl#sha256=8a1b624c45fc13f2effb35d367506da6373a4e7d706459b26ce42181c8e39c26" data-requires-python="&gt;=3.9" data-yanked="hangs">demo-1.0+rocm1000-py3-none-any.whl</a><br>\n',
    "rocm1000/demo/index.json": '{\n "meta": {\n  "api-version": "1.0",\n  "_generator": "pinwheel"\n },\n "name": "demo",\n "files": [\n  {\n   "filename": "demo-1.0+rocm1000-py3-none-any.whl",\n   "url": "https://files.invalid/demo-1.0%2Brocm1000-py3-none-any.whl",\n   "hashes": {\n    "sha256": "8a1b624c45fc13f2effb35d367506da6373a4e7d706459b26ce42181c8e39c26"\n   },\n   "requires-python": ">=3.9",\n   "yanked": "hangs"\n  }\n ]\n}\n',
    "rocm1000/index.html": '<!DOCTYPE html>\n<meta charset="utf-8">\n<meta name="pypi:repository-version" content="1.0">\n<title>Package index</title>\n<a href="demo/">demo</a><br>\n',
    "rocm1000/index.json": '{\n "meta": {\n  "api-version": "1.0",\n  "_generator": "pinwheel"\n },\n "projects": [\n  {\n   "name": "demo"\n  }\n ]\n}\n',
}

"""A script that makes a tiny wheel at /, with nothing but Python."""

MAKE_WHEEL = """
    import base64, hashlib, zipfile
    files = {
        "k/__init__.py": b"",
        "k-1.0.dist-info/METADATA": b"Metadata-Version: 2.1\\nName: k\\nVersion: 1.0\\n",
        "k-1.0.dist-info/WHEEL": b"Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }
    def row(name, data):
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        return f"{name},sha256={digest},{len(data)}\\n"
    record = "".join(row(*item) for item in files.items()) + "k-1.0.dist-info/RECORD,,\\n"
    with zipfile.ZipFile("/k-1.0-py3-none-any.whl", "w") as wheel:
        for name, data in {**files, "k-1.0.dist-info/RECORD": record}.items():
            wheel.writestr(name, data)
"""

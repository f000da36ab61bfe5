"""The program of build-push/action.yml, with the inputs that people give docker/build-push-action."""

import json
import re
import sys

from support import observed
from support.engines import BUSYBOX
from support.files import ROOT, write
from support.registry import Registry

DOCKERFILE = """
    FROM {base} AS build
    ARG LIST TEXT
    RUN --network=none --mount=type=secret,id=key --mount=type=secret,id=file --mount=type=secret,id=variable \\
        (cat /run/secrets/*; echo "$LIST" "$TEXT" {nonce}; grep db /etc/hosts) > /seen
    FROM scratch AS app
    COPY --from=build /seen /
    COPY --from=more / /
"""


def test_it_pushes_what_docker_would_and_gives_its_digest(engine, machine, tmp_path, nonce):
    text = DOCKERFILE.format(base=BUSYBOX, nonce=nonce)
    write(machine.folder, {"sub/File": text, "more/file": "more", "token": "in a file"})
    action = (ROOT / "build-push/action.yml").read_text().partition("\noutputs:")[0]
    defaults = dict(re.findall(r'(?m)^  ([\w-]+):\n.*\n    default: "(.*)"', action))
    with Registry(tmp_path / "registry") as registry:
        inputs = {
            "context": "{{defaultContext}}:sub",
            "file": "sub/File",
            "push": "true",
            "tags": f"{registry.host}/ours:1, {registry.host}/ours:2\n\n{registry.host}/ours:3\n",
            "labels": 'json={"a":1,"b":2}\n# A comment\nurl=https://localhost/#part\n',
            "build-args": 'LIST=a,b\n"TEXT=two\n""lines"""',
            "build-contexts": "more={{defaultContext}}:more",
            "secrets": '"key=first\nsecond"\nabsent=',
            "secret-files": "file=token\nabsent=",
            "secret-envs": "variable=WORD",
            "add-hosts": "db:10.0.0.1",
        }
        assert inputs.keys() <= defaults.keys()
        env = {
            "INPUTS": json.dumps({**defaults, **inputs}),
            "GITHUB_OUTPUT": str(tmp_path / "output"),
        }
        machine.run(sys.executable, "-m", "pinwheel.github_actions.build_push", WORD="set", **env)
        write(tmp_path, {"key": "first\nsecond"})
        machine.docker(
            *("build", "--file=sub/File", f"--tag={registry.host}/theirs:1", "--push", "sub"),
            *('--label=json={"a":1,"b":2}', "--label=url=https://localhost/#part"),
            *("--build-arg=LIST=a,b", '--build-arg=TEXT=two\n"lines"', "--build-context=more=more"),
            *(f"--secret=id=key,src={tmp_path}/key", "--secret=id=file,src=token"),
            *("--secret=id=variable,env=WORD", "--add-host=db:10.0.0.1"),
            WORD="set",
        )
        ours, theirs = (
            observed.in_registry(registry.repository(one), "1") for one in ("ours", "theirs")
        )
        assert ours == theirs
        (digest,) = {registry.repository("ours").digest(tag) for tag in "123"}
    found = re.findall(r"(?s)(\w+)<<(\w+)\n(.*?)\n\2\n", (tmp_path / "output").read_text())
    outputs = {name: value for name, _, value in found}
    assert outputs["digest"] == json.loads(outputs["metadata"])["containerimage.digest"] == digest
    assert engine.image(outputs["imageid"])

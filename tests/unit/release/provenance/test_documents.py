import hashlib
import json
from dataclasses import replace

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf import json_format
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1.resource_descriptor import ResourceDescriptor
from in_toto_attestation.v1.statement import Statement
from packageurl import PackageURL

from pinwheel.release.provenance import purls
from pinwheel.release.provenance.attached_files import documents
from unit.release.provenance.subjects import COMMIT, MORI, SHA, subject

VALIDATOR = JsonStrictValidator(SchemaVersion.V1_6)
PATCH = "3rdparty/mori/patches/fix build.patch", hashlib.sha256(b"diff").hexdigest()
WHEEL = {"kind": "wheel", "name": "my_kernel-1.0+rocm7-cp310-abi3-linux_x86_64.whl", "contents": {}}


def parsed(of):
    bill, statement = (json.loads(document.data) for document in documents(of))
    return bill, statement["predicate"]["buildDefinition"]


@pytest.mark.parametrize(
    "of",
    [
        subject(),
        subject(**WHEEL),
        subject(mori=replace(MORI, location="git@example.com:a/mori.git", checksum="")),
        subject(mori=replace(MORI, location="../my mori"), bases={}, contents={"rpm/x": ""}),
    ],
    ids=["image", "wheel", "unlocked", "sparse"],
)
def test_the_documents_meet_their_schemas(of):
    bill, statement = documents(of)
    assert VALIDATOR.validate_str(bill.data.decode()) is None
    found = json.loads(bill.data)
    components = [found["metadata"]["component"], *found["components"]]
    assert len({item["bom-ref"] for item in components}) == len(components)
    for purl in filter(None, (item.get("purl") for item in components)):
        assert PackageURL.from_string(purl).to_string() == purl.replace("%2F", "/")

    # The parser refuses a field that the schema lacks.
    Statement.copy_from_pb(json_format.Parse(statement.data, Statement([], "", {}).pb)).validate()
    predicate = json_format.ParseDict(json.loads(statement.data)["predicate"], Provenance())
    definition = predicate.build_definition
    assert definition.build_type and definition.external_parameters
    assert predicate.run_details.builder.id
    for dependency in definition.resolved_dependencies:
        ResourceDescriptor.copy_from_pb(dependency).validate()


def test_both_list_every_input_and_mark_those_that_only_built_it():
    bill, definition = parsed(subject())
    assert [(c["purl"].partition("?")[0], c["scope"]) for c in bill["components"]] == [
        (f"pkg:github/rocm/mori@{COMMIT}", "required"),
        ("pkg:pypi/mpi4py@4.1.2", "required"),
        ("pkg:generic/zlib", "required"),
        (f"pkg:oci/debian@sha256:{'3' * 64}", "required"),
        (f"pkg:oci/gcc@sha256:{'1' * 64}", "excluded"),
        (f"pkg:oci/golang@sha256:{'2' * 64}", "required"),
        ("pkg:deb/debian/g%2B%2B@4:14.2.0-1", "excluded"),
        ("pkg:deb/debian/libc6@2.41-12", "required"),
        ("pkg:pypi/typing-extensions@4.16.0", "required"),
        ("pkg:pypi/typing-extensions@4.3.0", "required"),
    ]
    facts = {item["name"]: item["value"] for item in bill["components"][0]["properties"]}
    assert facts["pinwheel:patch"] == " sha256:".join(PATCH)
    assert (facts["pinwheel:ref"], facts["pinwheel:arg:commit"]) == ("main", "MORI_COMMIT")

    mori, patch, *others = definition["resolvedDependencies"]
    assert mori["uri"] == f"git+https://github.com/ROCm/mori.git@{COMMIT}"
    assert (mori["digest"], mori["annotations"]["tree"]) == ({"gitCommit": COMMIT}, "e" * 64)
    assert (patch["name"], patch["digest"]["sha256"]) == PATCH
    assert others[0]["digest"] == others[1]["digest"] == {"sha256": SHA}
    marks = [item["annotations"].get("buildOnly", False) for item in others]
    assert marks == [item["scope"] == "excluded" for item in bill["components"][1:]]
    args = {"ARCH": "gfx942", "MORI_REPO": MORI.location}
    assert definition["externalParameters"]["args"] == {"build": args}


def test_a_wheel_holds_its_pins_and_no_base():
    bill, _ = parsed(subject(**WHEEL))
    assert bill["metadata"]["component"]["purl"].startswith("pkg:pypi/my-kernel@1.0%2Brocm7?")
    inside = [item["name"] for item in bill["components"] if item["scope"] == "required"]
    assert inside == ["mori", "mpi4py", "zlib"]


def test_the_order_of_the_facts_changes_no_byte():
    one = subject()
    turned = {name: dict(reversed(getattr(one, name).items())) for name in ("bases", "contents")}
    assert documents(one) == documents(subject(**turned))
    assert parsed(one)[0]["serialNumber"] != parsed(subject(plan_key="0"))[0]["serialNumber"]


@pytest.mark.parametrize(
    "args",
    [
        {"MORI_REPO": "https://me:hunter2@example.com/mori"},
        {"MORI_REPO": "ssh://me:p@hunter2@example.com/mori"},
        {"MORI_REPO": "/home/hunter2/mori"},
        {"MORI_REPO": "file:///home/hunter2/mori"},
        {"INDEX": "--index https://hunter2@example.com/a https://example.com/b?sig=hunter2"},
        {"HTTPS_PROXY": "hunter2:3128", "no_proxy": "hunter2"},
    ],
)
def test_no_credential_and_no_path_of_the_machine(args):
    assert [b"hunter2" in document.data for document in documents(subject(args))] == [False] * 2


@pytest.mark.parametrize(
    ("name", "value"), [("INDEX", "ssh://git@example.com/a@v1"), ("API_TOKEN", "from-a-file")]
)
def test_the_other_values_of_committed_files_are_kept(name, value):
    statement = json.loads(documents(subject({name: value}))[1].data)
    parameters = statement["predicate"]["buildDefinition"]["externalParameters"]
    assert parameters["args"]["build"][name] == value


@pytest.mark.parametrize(
    ("package", "beside", "purl"),
    [
        ("deb/a:i386", {"deb/base-files": "13ubuntu10"}, "pkg:deb/ubuntu/a@1:2?arch=i386"),
        ("apk/a", {}, "pkg:apk/alpine/a@1:2"),
        ("rpm/a", {"rpm/centos-stream-release": "9"}, "pkg:rpm/centos/a@2?epoch=1"),
        ("rpm/a", {}, ""),
    ],
)
def test_a_vendor_is_told_from_the_other_packages(package, beside, purl):
    assert purls.of_package(package, "1:2", purls.vendors_of(beside)) == purl

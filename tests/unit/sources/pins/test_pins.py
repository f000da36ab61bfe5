import pytest

from pinwheel.errors import InputError
from pinwheel.graph.keys import pin_facts
from pinwheel.sources.pins.pin_file import answering, arg_values, load_pin, overridden
from pinwheel.toml_file import Table

COMMIT, OTHER = "7c51d18fda59457cc9238ed262bd93c8cad906c9", "b" * 40
TEXT = f'repo = "https://h/mori.git"\nref = "main"\ncommit = "{COMMIT}"\n[args]\ncommit = "C"\nref = "B"\nrepo = "R"\n'


def pin(text=TEXT, **patches):
    data = text if isinstance(text, bytes) else text.encode()
    files = {f"3rdparty/mori/patches/{name}": content for name, content in patches.items()}
    return load_pin("3rdparty/mori/pin.toml", {"3rdparty/mori/pin.toml": data, **files})


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT,
        TEXT.replace(" = ", "\t=\t").rstrip(),
        TEXT.replace(COMMIT, COMMIT.upper()),
        TEXT.replace(COMMIT, f" {COMMIT} "),
        "format = 1  # größer\n" + TEXT,
        b"# caf\xe9\n" + TEXT.encode(),
    ],
)
def test_a_pin_as_people_save_it(text):
    assert pin(text) == pin()
    assert (pin().context, arg_values(pin())["C"]) == ("mori-src", COMMIT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (COMMIT, COMMIT[:7], ":3: commit is '7c51d18'.\nFix: give all 40"),
        (
            'commit = "7',
            'comit = "7',
            ":3: comit is not a setting here.\nFix: did you mean commit?",
        ),
        ('"main"', "main", ":2: not valid TOML"),
        ('"main"', "“main”", ":2: not valid TOML"),
        ('"main"', "1.20", ":2: ref is not text"),
        ("https://h/mori.git", "--upload-pack=x", ":1: repo is '--upload-pack=x'"),
        ('repo = "h', 'format = 2\nrepo = "h', ":1: this Pinwheel does not know format 2"),
        ('repo = "h', 'url = "h', ":2: ref is not a setting here"),
        (
            "[args]",
            'patches = ["../x"]\n[args]',
            ":4: ../x is not a file in 3rdparty/mori/patches/",
        ),
        ("[args]", 'contains = ["509"]\n[args]', ":4: '509' is not a commit or a pull request"),
        ("[args]", 'version = "v1"\n[args]', ":4: version is 'v1'"),
        ("[args]", "[trees]\nsubmodules = false\n[args]", ":5: submodules is not a commit"),
        ("[args]", f'[trees]\n{COMMIT} = "abc"\n[args]', f":5: {COMMIT} is 'abc'"),
        ('ref = "B"', 'branch = "B"', ":6: branch is not a setting here"),
        ('ref = "main"', 'ref = "main"\nref = "dev"', "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, message):
    with pytest.raises(InputError) as caught:
        pin(TEXT.replace(old, new))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("args", "ref", "commit"),
    [
        ({"C": OTHER.upper()}, "main", OTHER),
        ({"C": "v1.2.1"}, "v1.2.1", ""),
        ({"B": "dev"}, "dev", ""),
        ({"B": OTHER}, OTHER, OTHER),
        ({"B": "main", "C": ""}, "main", COMMIT),
    ],
)
def test_a_build_arg_never_leaves_the_old_commit_under_a_new_ref(args, ref, commit):
    moved = answering(pin(), args)
    assert (moved.ref, moved.checksum) == (ref, commit)


def test_the_key_holds_the_commit_submodules_and_ordered_patches_but_no_mirror():
    def key(extra="", **patches):
        return pin_facts(pin(extra + TEXT, **patches)).key

    assert pin_facts(answering(pin(), {"R": "https://mirror/mori.git"})).key == key()
    ab, ba = (f'patches = ["patches/{x}", "patches/{y}"]\n' for x, y in ("ab", "ba"))
    keys = [
        key(),
        key("submodules = false\n"),
        key(ab, a=b"1", b=b"2"),
        key(ba, a=b"1", b=b"2"),
        key(ab, a=b"1", b=b"3"),
    ]
    assert len(set(keys)) == 5


def test_a_version_reaches_the_dockerfile_and_can_be_overridden():
    own = pin(f'version = "1.2"\ncontains = ["#509"]\n{TEXT}version = "V"\n')
    assert (arg_values(own)["V"], pin_facts(own).key) == ("1.2", pin_facts(pin()).key)
    assert arg_values(answering(own, {"V": "2.0"}))["V"] == "2.0"
    assert answering(own, {"C": OTHER}).contains == ("#509",)
    table = Table.load(f'commit = "{OTHER}"\nversion = "0.9"\ncontains = []'.encode(), "f", 1)
    old = overridden(own, table)
    assert (old.checksum, old.version, old.contains) == (OTHER, "0.9", ())

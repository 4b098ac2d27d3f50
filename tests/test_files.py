import random
import subprocess
import sys
from pathlib import Path

import pytest

from envbuilder.project.readers.pip import logical_lines
from envbuilder.util import files
from envbuilder.util.errors import InputError

TEXT = "torch  # café\nnumpy\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_reads_the_same_however_it_was_saved(encoding, newline):
    assert files.decode(TEXT.replace("\n", newline).encode(encoding)) == TEXT


@pytest.mark.parametrize(
    "data",
    [
        "numpy  # 数値計算の機能\nscipy\n".encode("shift_jis"),  # Its last byte is a backslash's.
        "numpy  # 数值计算\nscipy\n".encode("gbk"),
        "numpy  # вычисления\nscipy\n".encode("cp1251"),
        b"\xef\xbb\xbfnumpy  # caf\xe9\nscipy\n",
    ],
    ids=["Shift-JIS", "GBK", "cp1251", "a UTF-8 mark and a stray byte"],
)
def test_a_comment_in_another_encoding_costs_no_requirement(data):
    lines = logical_lines(files.decode(data), "requirements.txt")
    assert [line.text for line in lines] == ["numpy", "scipy"]


@pytest.mark.parametrize("text", ["torch\u22651.0\n", "\u200bscipy\n", "50%|█████ | 損失\n" * 99])
def test_utf8_is_never_taken_for_another_encoding(text):
    assert files.decode(text.encode()) == text


def test_any_bytes_decode():
    rng = random.Random(0)
    for _ in range(1000):
        start = rng.choice([b"", b"\0", b"\xff\xfe", b"\xff\xfe\0\0"])
        assert "\r" not in files.decode(start + rng.randbytes(rng.randrange(8)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "not a file"),
        ("absent", "Cannot read"),
        ("x" * 5000, "Cannot read"),
        ("a\0", "not a path"),
    ],
    ids=["folder", "absent", "too long", "null"],
)
def test_a_path_that_cannot_be_read(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        files.read_text(tmp_path / name)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x7fELF\x02\x01\0\0", "not a text file"),
        (b" " * (files.MAX_INPUT_BYTES + 1), "over the limit of 4 MiB"),
        (b"{", "not valid JSON"),
        (b"[" * 200_000, "not valid JSON"),
        (b"[]", "does not hold a JSON object"),
    ],
    ids=["binary", "huge", "cut short", "deep", "list"],
)
def test_contents_that_cannot_be_used(tmp_path, data, message):
    (path := tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=message):
        files.read_json(path, "Mend it.")


@pytest.mark.parametrize("name", ["a b", "a#b?c%41", "caf\u00e9"])
def test_a_file_url_gives_its_path_back(tmp_path, name):
    assert files.local_path(f"{(tmp_path / name).as_uri()}#subdirectory=x") == tmp_path / name


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file:lib", "lib"),
        ("file://./lib", "lib"),
        ("FILE://localhost/a", "/a"),
        ("http://a", None),
    ],
)
def test_file_urls_as_people_write_them(url, path):
    assert files.local_path(url) == (path and Path(path))


def test_bad_toml_names_the_file_and_line():
    with pytest.raises(InputError, match=r"a\.toml is not valid TOML.*line 2"):
        files.parse_toml("a = 1\nb = \n", "a.toml")


@pytest.mark.parametrize(
    ("name", "text", "hint"),
    [
        ("a.toml", "a = 1\nb =\u00a02\n", "no-break space"),
        ("a.toml", "a = \u201cx\u201d\n", "left double quotation mark"),
        ("a.toml", "```toml\na = 1\n```\n", "Markdown"),
        ("a.toml", 'a = "\u00e9" b\n', "Correct the file."),
        ("a.json", '{\n  "a":\u00a01\n}', "no-break space"),
        ("a.json", "```json\n{}\n```\n", "Markdown"),
    ],
)
def test_what_pasting_left_in_a_file_is_named(tmp_path, name, text, hint):
    (path := tmp_path / name).write_bytes(text.encode())
    with pytest.raises(InputError) as caught:
        files.read_toml(path) if name == "a.toml" else files.read_json(path, "Mend it.")
    assert hint in caught.value.hint


@pytest.mark.parametrize(
    ("found", "hint"), [(None, "Redo."), (True, "Redo."), (0, "Redo."), (3, "Upgrade envbuild.")]
)
def test_formats_that_cannot_be_read(found, hint):
    with pytest.raises(InputError) as caught:
        files.check_format("file", found, 2, "Redo.")
    assert caught.value.hint == hint


def test_shipped_data_is_read_without_detecting_its_encoding():
    code = (
        "import sys\n"
        "from envbuilder.catalog.store import load_catalog\n"
        "from envbuilder.project import recipes, tables\n"
        "catalog = load_catalog()\n"
        "assert catalog.policy and catalog.caps and catalog.faults and catalog.gpus\n"
        "assert recipes.shipped_recipes() and tables.table('packages')\n"
        "assert 'chardet' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

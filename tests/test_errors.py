import pytest

from envbuilder.util.errors import InputError, did_you_mean
from envbuilder.util.redaction import redact


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("https://me:pw@host.test/simple", "https://host.test/simple"),
        ("https://me@corp.test:p@ss@host.test/", "https://host.test/"),
        ("x @ git+https://token@host.test/x@v1", "x @ git+https://host.test/x@v1"),
        ("http://a:b@one.test and http://c:d@two.test", "http://one.test and http://two.test"),
        ("https://git@corp.test:pw@host.test/", "https://host.test/"),
        ("https://host.test/a?access_token=s&v=1#x", "https://host.test/a?access_token=***&v=1#x"),
        (
            "https://host.test/?X-Amz-Credential=a&X-Amz-Signature=b",
            "https://host.test/?X-Amz-Credential=***&X-Amz-Signature=***",
        ),
        ("https://host.test/t/ab-0123456789abcdef/main/", "https://host.test/main/"),
        ("https://host.test/t/x/main", "https://host.test/main"),
        ("from https://host.test/conda/t/a.b_c.", "from https://host.test/conda."),
        ("<http://host.test/t/<TOKEN>/main/noarch>", "<http://host.test/main/noarch>"),
        ("[http://me:*****@host.test/t/*****/main]", "[http://host.test/main]"),
        ("with url: /t/abc/main/linux-64/repodata.json", "with url: /main/linux-64/repodata.json"),
        ("https://host.test/t/abc/simple-forge", "https://host.test/simple-forge"),
    ],
)
def test_credentials_are_removed(text, clean):
    assert redact(text) == redact(clean) == clean


@pytest.mark.parametrize(
    "text",
    [
        "git+ssh://git@host.test/x.git@main",
        "https://host.test/x.whl#sha256=00ff",
        "https://host.test/t/torch/",
        "https://host.test/t/team/simple",
        "https://host.test/t/torch/torch-2.0-py3-none-any.whl",
        "git+https://host.test/t/repository@v1",
        "file:///home/t/project/wheels",
        "see https://host.test or write to me@host.test",
    ],
)
def test_everything_else_is_kept(text):
    assert redact(text) == text


def test_a_variable_that_stands_for_a_token_can_be_kept():
    url = "https://host.test/a?token=${TOK}&key=s3cret${MORE}"

    assert redact(url, variables=True) == "https://host.test/a?token=${TOK}&key=***"


def test_a_requirement_under_a_short_folder_named_t_still_works():
    url = "https://host.test/t/team/wheels"

    assert redact(url, variables=True) == url


def test_an_error_never_holds_credentials():
    error = InputError("Bad https://a:b@host.test/.", "Try https://c:d@host.test/.")
    assert (str(error), error.hint) == ("Bad https://host.test/.", "Try https://host.test/.")


def test_did_you_mean():
    assert did_you_mean("YOLO5", ["yoloV5", "whisper"], "No.") == "Did you mean yoloV5?"
    assert did_you_mean("bert", ["yoloV5", "whisper"], "No.") == "No."

"""Passwords and tokens are hidden in all that tcprov quotes, and nothing else is."""

import io

import pytest

from tcprov.activation.known_errors import error_text, passwords
from tcprov.explain import explain

SECRET = "s3cr3tS3CR3Ts3cr3tS3"
FORMS = [
    "https://ada:{}@mirror.example/simple",
    "https://{}@mirror.example/simple",
    "https://ada:a/{}@mirror.example/simple",
    "https://ada@corp:p@{}@mirror.example",
    "ada:{}@mirror.example/simple",
    "https://mirror.example/t/{}/conda-forge",
    "https://store.example/f.whl?X-Amz-Signature={}&x=1",
    "HF_TOKEN={}",
    "AWS_SECRET_ACCESS_KEY='a {}'",
    "--api-key {}",
    "--hf-token={}",
    "{{'password': '{}'}}",
    '{{"token": "{}"}}',
    "password: {}",
    "Authorization: Basic {}",
    "Bearer {}",
    "hf_{}",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("padding", [0, 185, 195])
def test_explain_repeats_no_secret(form, padding):
    secret, gap = form.format(SECRET), "x" * padding
    known = f"{secret} {gap} Failed to find C compiler. {gap} {secret}"
    [cause] = explain(io.BytesIO(known.encode())).causes
    unknown = f"torch._dynamo.exc.BackendCompilerFailed: ValueError: {secret} {gap * 2}"
    quoted = explain(io.BytesIO(unknown.encode())).unknown_error
    assert "Failed to find C compiler" in cause.evidence and "ValueError" in quoted
    assert "S3" not in cause.evidence + quoted + error_text.cause(known, "")


@pytest.mark.parametrize(
    "line",
    [
        "a.cpp:3:1: error: expected ';' before '}' token",
        "SyntaxError: unexpected token: foo",
        "max_tokens=4096, key=value",
        "https://mirror.example:8443/feed@Release/simple",
        "undefined symbol: _ZN2at3vec@GLIBC_2.34",
        "libc.so.6: version memcpy@GLIBC_2.14 not found in /home/me@corp/lib",
        "ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'",
    ],
)
def test_ordinary_errors_are_quoted_whole(line):
    assert passwords.hidden(line) == line

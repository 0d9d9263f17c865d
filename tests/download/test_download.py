"""Downloads through real servers on loopback: sources, faults and the air gap."""

import base64
import hashlib
import io
import json
import os
import pty
import shutil
import socket
import subprocess
import tarfile
import zipfile
from pathlib import Path

import lab
import pytest
import trustme
from machine import TCPROV, files_under, finding
from server import Index

pytestmark = pytest.mark.usefixtures("dependencies")
UNNAMED = {"TCPROV_INDEX_URL": None, "PIP_CONFIG_FILE": os.devnull}
LOGIN = "Basic " + base64.b64encode(b"ada:s3cr@t").decode()


def install(machine, spec="ptxas==12.9", **named):
    return Path(machine.tcprov("install", spec, **named).stdout.strip())


def can_download(machine, **named):
    """Install the smallest tool, for a test that is about the source and not about the file."""
    return install(machine, "ninja", **named).exists()


def refusal(machine, spec="ptxas==12.9", **named):
    text = machine.tcprov("install", spec, code=1, **named).stderr
    assert not [path for path in files_under(machine.cache) if "tools" in path.parts]
    return text


def test_the_oldest_dependencies_are_really_the_ones_in_use(machine, dependencies):
    modules = "click conda_package_streaming filelock requests ruamel.yaml truststore urllib3"
    source = f"for name in {modules.split()}: print(__import__(name, fromlist='_').__file__)"
    files = machine.program(source).stdout.splitlines()
    assert {"/oldest-" in file for file in files} == {dependencies == "oldest"}


def test_only_ptxas_and_its_licence_are_fetched(machine):
    path = install(machine)
    assert path.read_bytes() == lab.ptxas("12.9").read_bytes() and lab.version_of(path) == "12.9.86"
    assert "NVIDIA" in (path.parent.parent / "LICENSE").read_text(errors="replace")
    assert machine.index.sent < 12.5e6


@pytest.mark.parametrize("ranges", ["ignored", "refused"])
def test_without_ranges_the_whole_wheel_is_taken_once(machine, ranges):
    machine.index.ranges = ranges
    assert lab.version_of(install(machine)) == "12.9.86"
    assert machine.index.sent == lab.wheels_of("ptxas", "12.9")[0].stat().st_size


@pytest.mark.parametrize(
    ("where", "fault"),
    [
        *(("page_faults", fault) for fault in (429, 503, "sign-in", "cut")),
        *(("file_faults", fault) for fault in (429, 503, "cut", "stall", "altered")),
    ],
)
def test_a_fault_that_passes_is_retried(machine, where, fault):
    getattr(machine.index, where).append(fault)
    assert lab.version_of(install(machine, env={"TCPROV_TIMEOUT": "3"})) == "12.9.86"


@pytest.mark.parametrize(
    ("where", "fault", "words"),
    [
        ("page_faults", 401, "401"),
        ("page_faults", 404, "404"),
        ("page_faults", "sign-in", "sign-in page"),
        ("page_faults", "cut", "cut short"),
        ("file_faults", 429, "429"),
        ("file_faults", 503, "503"),
        ("file_faults", "sign-in", "sign-in page"),
        ("file_faults", "cut", "cut short"),
        ("file_faults", "stall", "stalled"),
        ("file_faults", "altered", "altered"),
    ],
)
def test_a_fault_that_lasts_is_named(machine, where, fault, words):
    getattr(machine.index, where).extend([fault] * 20)
    assert words in refusal(machine, env={"TCPROV_TIMEOUT": "3"})


def test_a_refused_connection_and_a_silent_network(machine):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        machine.env["TCPROV_INDEX_URL"] = f"http://127.0.0.1:{deaf.getsockname()[1]}/simple"
        assert "connection refused" in refusal(machine)
        # With its queue full, a listener drops packets as a firewall does.
        deaf.listen(0)
        with socket.create_connection(deaf.getsockname()):
            assert "is there a network?" in refusal(machine)


def test_certificates(machine):
    authority, file = trustme.CA(), machine.folder / "ca.pem"
    authority.cert_pem.write_to_path(file)
    with Index(authority.issue_cert("localhost")) as secure:
        machine.env["TCPROV_INDEX_URL"] = secure.url
        assert "is not trusted" in refusal(machine)
        for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"):
            assert can_download(machine, env={variable: file})
            shutil.rmtree(machine.cache)


def test_a_certificate_must_be_for_the_host_that_is_named(machine, dependencies):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(machine.folder / "ca.pem")
    machine.env["SSL_CERT_FILE"] = "ca.pem"
    with Index(authority.issue_cert("127.0.0.1")) as secure:
        assert "is not trusted" in refusal(machine, env={"TCPROV_INDEX_URL": secure.url})
        machine.env["TCPROV_INDEX_URL"] = secure.url.replace("localhost", "127.0.0.1")
        if dependencies == "oldest":
            assert "needs urllib3 2" in refusal(machine)
        else:
            assert can_download(machine)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("PIP_INDEX_URL", " {url} "),
        ("UV_DEFAULT_INDEX", "{url}"),
        (".config/pip/pip.conf", "\ufeff[global]\r\nindex_url = {url}/\r\n"),
        (".config/pip/pip.conf", '[global]\nindex-url = "{url}"  # our mirror\n'),
        (".config/uv/uv.toml", '[[index]]\nurl = "{url}"\ndefault = true'),
        ("../pyproject.toml", '[tool.uv]\nindex-url = "{url}"'),
    ],
)
def test_the_index_given_to_pip_or_uv_is_followed(machine, name, content):
    content = content.format(url=machine.index.url)
    machine.env.update(UNNAMED)
    if name.isupper():
        machine.env[name] = content
    else:
        (machine.home / name).parent.mkdir(parents=True, exist_ok=True)
        (machine.home / name).write_text(content)
    if "pip.conf" in name:
        del machine.env["PIP_CONFIG_FILE"]
    assert can_download(machine) and machine.index.sent


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("uv.toml", '[index]\nurl = "mirror"', "index must be a list"),
        ("uv.toml", 'index = ["mirror"]', "each index must be a table"),
        ("uv.toml", "[[index]]\nurl = 1", "url must be text"),
        ("uv.toml", 'extra-index-url = "mirror"', "extra-index-url must be a list"),
        ("uv.toml", "[pip]\nfind-links = [1]", "each find-links must be text"),
        ("uv.toml", 'no-index = "false"', "no-index must be true or false"),
        ("uv.toml", "pip = true", "pip must be a table"),
        ("pyproject.toml", 'tool = "uv"', "tool must be a table"),
        ("pyproject.toml", '[tool.uv]\nindex-url = ["mirror"]', "index-url must be text"),
    ],
)
def test_a_uv_setting_of_the_wrong_kind_is_named(machine, name, content, cause):
    (machine.home / name).write_text(content)
    machine.env.update(UNNAMED, PIP_INDEX_URL=machine.index.url)
    run = machine.tcprov("install", "ninja", env={"UV_CONFIG_FILE": str(machine.home / name)})
    assert f"{name} is ignored: {cause}." in run.stderr


def test_a_named_source_is_exclusive(machine):
    with Index() as pips:
        machine.index.page_faults = [404]
        refusal(machine, env={"PIP_INDEX_URL": pips.url})
        assert not pips.requests


def test_a_proxy_is_used(machine):
    install(
        machine,
        env={"TCPROV_INDEX_URL": "http://127.0.0.1:9/simple", "http_proxy": machine.index.origin},
    )
    assert machine.index.requests[0][0].startswith("http://127.0.0.1:9/")


def test_netrc_is_used(machine):
    machine.index.login = LOGIN
    (machine.home / ".netrc").write_text("machine 127.0.0.1 login ada password s3cr@t")
    assert can_download(machine)


@pytest.mark.parametrize(
    "text",
    [
        "machine mirror.example  # our default mirror\nlogin ada\npassword s3cr@t\n",
        "machine mirror.example\n\n# the default\nlogin ada\npassword s3cr@t\n",
        "machine mirror.example\n\n# default\nlogin ada\npassword s3cr@t\n",
        "machine 127.0.0.1 login ada password s3cr@t\nmachine b password my s3cr@t\n",
        "# Jos\xe9\nmachine mirror.example login ada password s3cr@t\n",
    ],
    ids=["comment", "after a gap", "only default", "bad word", "Latin-1"],
)
def test_no_login_from_netrc_goes_to_another_host_or_is_printed(machine, text):
    (machine.home / ".netrc").write_bytes(text.encode("latin-1"))
    said = machine.tcprov("install", "-v", "ninja").stderr
    assert not any("Authorization" in headers for _, headers in machine.index.requests)
    assert "s3cr" not in said and (".netrc cannot be parsed" in said or "our default" in text)
    assert "near line" in said or "my s3cr" not in text


@pytest.mark.parametrize("variable", ["TCPROV_INDEX_URL", "PIP_INDEX_URL", "UV_DEFAULT_INDEX"])
def test_a_quoted_url_works_like_a_plain_one(machine, variable):
    machine.index.login = LOGIN
    url = machine.index.url.replace("//", "//ada:s3cr%40t@")
    machine.tcprov("install", "ninja", env={**UNNAMED, variable: f'"{url}"'})


def test_a_login_in_a_malformed_url_is_neither_printed_nor_stored(gb10):
    urls = (
        "ada:s3cr3t@{}/simple",
        "http:/ada:s3cr3t@{}",
        "http//s3cr3t@{}",
        "{}/simple?key=s3cr3t",
    )
    urls += ("htp://ada:s3cr3t@{}", "http://ada:1/s3cr3t@{}/no", "http://ada:s3cr3t@[{}")
    names = ("TCPROV_INDEX_URL", "TCPROV_FIND_LINKS", "PIP_INDEX_URL")
    gb10.index.page_faults = [404] * 99
    for number, url in enumerate(urls):
        env = {**UNNAMED, names[number % 3]: url.format(gb10.index.origin.partition("//")[2])}
        run = gb10.tcprov("ensure", "--json", "--refresh", "-v", env=env, code=None)
        stored = [path.read_text() for path in gb10.cache.glob("*/receipts/*")]
        assert "ptxas-unavailable" in run.stdout, url
        assert "s3cr3t" not in run.stdout + run.stderr + "".join(stored), url


def test_a_conda_channel_that_lacks_its_scheme_is_sent_to_no_other_host(machine):
    env = {**UNNAMED, "CONDA_CHANNELS": "ada:s3cr3t@mirror.example/conda-forge"}
    env["CONDA_CHANNEL_ALIAS"] = machine.index.channel.rpartition("/")[0]
    said = machine.tcprov("install", "-v", "library-headers", env=env, code=None).stderr
    assert "s3cr3t" not in said + str(machine.index.requests)


def test_download_replaces_no_file_of_the_users(machine):
    [name] = machine.tcprov("download", "--dest", "tools", "ninja").stdout.splitlines()
    (machine.folder / name).write_text("my own build")
    assert "left as it is" in machine.tcprov("download", "--dest", "tools", "ninja", code=1).stderr
    assert (machine.folder / name).read_text() == "my own build"


@pytest.mark.parametrize("password", ["s3cr%40t", "s3cr-wrong"])
def test_a_password_reaches_no_output_cached_plan_or_other_host(gb10, password):
    gb10.index.login = LOGIN
    gb10.env["TCPROV_INDEX_URL"] = gb10.index.url.replace("//", f"//ada:{password}@")
    with Index() as other:
        gb10.index.file_faults = [other.origin] * 2
        run = gb10.tcprov("ensure", "-v", code=int("wrong" in password))
    receipts = "".join(path.read_text() for path in gb10.cache.glob("*/receipts/*"))
    assert receipts and "s3cr" not in run.stdout + run.stderr + receipts
    assert bool(other.requests) != ("wrong" in password)
    assert not any("Authorization" in headers for _, headers in other.requests)


def test_the_air_gap(gb10):
    report = gb10.ensure("--offline")
    assert "tcprov download --dest DIR ptxas==12.9" in finding(report, "ptxas-unavailable")
    [wheel] = gb10.tcprov("download", "--dest", "the folder", "ptxas==12.9").stdout.splitlines()
    assert (gb10.folder / wheel).read_bytes() == lab.wheels_of("ptxas", "12.9")[0].read_bytes()
    gb10.index.requests.clear()
    report = gb10.ensure("--offline", env={"TCPROV_FIND_LINKS": "the folder"})
    assert gb10.witness(121, report) and not gb10.index.requests


def test_the_aarch64_entry_under_qemu(machine):
    qemu = lab.qemu()
    as_arm = (
        "import tcprov.cli; tcprov.system.native.machine = lambda: 'aarch64'; tcprov.cli.main()"
    )
    arm = machine.run(machine.python, "-c", as_arm, "install", "ptxas==12.9").stdout.strip()
    usage = machine.run(*qemu, arm, "--help").stdout
    assert all(f"'{target}'" in usage for target in lab.tool("ptxas", "12.9", "aarch64")["targets"])
    assert lab.version_of(install(machine)) == "12.9.86" and Path(arm).exists()


def with_artifact(machine, tool, archive, package=None, unpacked=10**9):
    """Serve `archive` as the only file of this tool, in a site's own manifest."""
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    part = {
        "file": archive.name,
        "size": archive.stat().st_size,
        "sha256": digest,
        "unpacked": unpacked,
    }
    tool["options"] = [[{**part, **({"package": package} if package else {})}]]
    manifest = {**json.loads(lab.MANIFEST.read_text()), "tools": [tool]}
    (machine.folder / "manifest.json").write_text(json.dumps(manifest))
    machine.index.files[archive.name] = archive
    machine.env.update(TCPROV_MANIFEST="manifest.json", TCPROV_REDIST_URL=machine.index.origin)


def make_archive(path, members):
    with tarfile.open(path, "w:xz", preset=0) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(f"top/{name}")
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def test_ptxas_from_an_archive_of_nvidias_layout(machine):
    members = {"bin/ptxas": lab.ptxas("11.7").read_bytes(), "bin/nvcc": b"x", "LICENSE": b"terms"}
    with_artifact(
        machine, lab.tool("ptxas", "11.6"), make_archive(machine.folder / "a.tar.xz", members)
    )
    path = install(machine, "ptxas==11.6")
    assert lab.version_of(path).startswith("11.7")
    assert [p.name for p in files_under(path.parent.parent)] == [
        "LICENSE",
        "ptxas",
        "entry.json",
        "kept",
    ]


def test_nvcc_from_an_archive_of_nvidias_layout(machine):
    members = {
        "bin/nvcc": b"#!/bin/sh\n",
        "lib/libcudart.so.12.4.1": b"x",
        "lib/libcudart.so": "libcudart.so.12",
    }
    with_artifact(
        machine, lab.tool("nvcc", "12.4"), make_archive(machine.folder / "a.tar.xz", members)
    )
    path = install(machine, "nvcc==12.4")
    assert (
        os.access(path, os.X_OK)
        and (path.parent.parent / "lib64/libcudart.so").read_bytes() == b"x"
    )


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"../../outside": b"x"}, "leaves its folder"),
        ({"bin/ptxas": "/bin/sh"}, "is a link"),
        ({"bin/ptxas": bytes(5000)}, "larger than the manifest says"),
    ],
)
def test_an_unsafe_archive_is_refused(machine, members, words):
    archive = make_archive(machine.folder / "a.tar.xz", members)
    with_artifact(machine, lab.tool("ptxas", "11.6"), archive, unpacked=1000)
    assert words in refusal(machine, "ptxas==11.6")


def test_an_unsafe_wheel_is_refused(machine):
    with zipfile.ZipFile(machine.folder / "a-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("/absolute", "x")
    with_artifact(machine, lab.tool("cc"), Path(wheel.filename), package="a")
    assert "leaves its folder" in refusal(machine, "cc", env={"TCPROV_FIND_LINKS": machine.folder})


def test_memory_does_not_grow_with_the_file(machine):
    source = """
        import re, tcprov.cli
        tcprov.cli.main(["download", "--dest", "wheels", "cc"], standalone_mode=False)
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    assert int(machine.program(source).stdout.split()[-1]) * 1024 < 100e6 < machine.index.sent


def test_a_terminal_gets_a_progress_bar(machine):
    ours, theirs = pty.openpty()
    process = machine.start(
        *TCPROV, "install", "ptxas==12.9", stderr=theirs, stdout=subprocess.DEVNULL
    )
    os.close(theirs)
    shown = b""
    while b"100%" not in shown:
        shown += os.read(ours, 4096)
    assert process.wait() == 0 and b"11.8 MB" in shown
    os.close(ours)

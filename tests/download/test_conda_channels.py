"""conda-forge as a source, with the settings that the user has given conda or mamba."""

import os
import shutil
from pathlib import Path

import pytest
import trustme
from machine import files_under
from server import Index

pytestmark = pytest.mark.usefixtures("dependencies")
UNNAMED = {"TCPROV_INDEX_URL": None, "PIP_CONFIG_FILE": os.devnull}
SMALL = "python-headers==3.11"  # a quarter of the bytes of the C++ compiler


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".condarc", "channel_alias: {origin}/"),
        (".condarc", "\ufeffcustom_channels:\r\n  conda-forge: {origin}  # ours\r\n"),
        (
            ".config/conda/condarc.d/site.yml",
            "channels:\n  - defaults\n  - ${{MIRROR}}/conda-forge",
        ),
        (".mambarc", "mirrored_channels:\n  conda-forge: ['{origin}/conda-forge']"),
        ("CONDA_CHANNEL_ALIAS", " {origin} "),
        ("TCPROV_CONDA_CHANNEL", "{origin}/conda-forge/"),
    ],
)
def test_the_users_channel_settings_are_followed(machine, name, content):
    content = content.format(origin=machine.index.origin)
    machine.env.update(UNNAMED, MIRROR=machine.index.origin)
    if name.isupper():
        machine.env[name] = content
    else:
        (machine.home / name).parent.mkdir(parents=True, exist_ok=True)
        (machine.home / name).write_text(content)
    assert Path(machine.tcprov("install", SMALL).stdout.strip()).exists() and machine.index.sent


def test_condas_proxy_and_certificate_and_a_token_that_stays_secret(machine):
    machine.env.update(UNNAMED)
    settings = "channel_alias: http://127.0.0.1:9/t/s3cret\n"
    settings += f"proxy_servers: {{http: '{machine.index.origin}'}}"
    (machine.home / ".condarc").write_text(settings)
    assert "s3cret" not in machine.tcprov("install", "-v", SMALL).stderr
    assert machine.index.requests[0][0].startswith("http://127.0.0.1:9/t/s3cret/conda-forge/")
    shutil.rmtree(machine.cache)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(machine.home / "ca.pem")
    with Index(authority.issue_cert("localhost")) as secure:
        (machine.home / ".condarc").write_text(f"channel_alias: {secure.origin}")
        assert "is not trusted" in machine.tcprov("install", SMALL, code=1).stderr
        (machine.home / ".mambarc").write_text("ssl_verify: ~/ca.pem")
        machine.tcprov("install", SMALL)


def test_a_client_certificate_whose_key_is_a_file_of_its_own(machine):
    authority = trustme.CA()
    client = authority.issue_cert("ada")
    authority.cert_pem.write_to_path(machine.home / "ca.pem")
    client.cert_chain_pems[0].write_to_path(machine.home / "me.crt")
    client.private_key_pem.write_to_path(machine.home / "me.key")
    with Index(authority.issue_cert("localhost"), authority) as secure:
        (machine.home / ".condarc").write_text(
            f"channel_alias: {secure.origin}\nssl_verify: ~/ca.pem\n"
            "client_ssl_cert: ~/me.crt\nclient_ssl_cert_key: ~/me.key"
        )
        machine.tcprov("install", SMALL, env=UNNAMED)


def test_a_proxy_for_one_host(machine):
    proxies = f"{{http: 'http://127.0.0.1:9', 'http://localhost': '{machine.index.origin}'}}"
    settings = f"channels: ['http://localhost:9/mirror/linux-64/']\nproxy_servers: {proxies}"
    (machine.home / ".condarc").write_text(settings)
    machine.tcprov("install", SMALL, env=UNNAMED)
    assert machine.index.requests[0][0].startswith("http://localhost:9/mirror/linux-64/python-")


@pytest.mark.parametrize("how", ["deny", "deny a named one", "allow another"])
def test_a_forbidden_channel_is_never_contacted(machine, how):
    rule = "allowlist_channels: [other]" if "allow" in how else "denylist_channels: [conda-forge]"
    (machine.home / ".condarc").write_text(f"channel_alias: {machine.index.origin}\n{rule}")
    env = {**UNNAMED, "TCPROV_CONDA_CHANNEL": machine.index.channel if "named" in how else None}
    run = machine.tcprov("install", SMALL, env=env, code=1)
    assert "conda's settings forbid" in run.stderr and not machine.index.requests


def test_odd_channels_beside_a_mirror_do_no_harm(machine):
    odd = "['~nobody-here/conda-forge', 'ours#see https://wiki.invalid/x', 7]"
    (machine.home / ".condarc").write_text(
        f"channel_alias: {machine.index.origin}\nchannels: {odd}"
    )
    machine.tcprov("install", SMALL, env=UNNAMED)


def test_a_condarc_that_is_no_yaml_is_named(machine):
    (machine.home / ".condarc").write_text("channels: [")
    run = machine.tcprov("install", SMALL, env={"TCPROV_CONDA_CHANNEL": machine.index.channel})
    assert ".condarc is not a valid conda configuration" in run.stderr


@pytest.mark.parametrize("fault", ["altered", "cut", "sign-in", 404])
def test_nothing_from_a_faulty_mirror_is_cached(machine, fault):
    machine.env["TCPROV_CONDA_CHANNEL"] = machine.index.channel
    machine.index.file_faults = [fault] * 20
    machine.tcprov("install", SMALL, code=1)
    assert not [path for path in files_under(machine.cache) if "tools" in path.parts]


def test_a_named_channel_turns_the_other_sources_off(machine):
    env = {**UNNAMED, "PIP_INDEX_URL": machine.index.url, "TCPROV_CONDA_CHANNEL": "/nowhere"}
    machine.tcprov("install", "ptxas==12.9", env=env, code=1)
    assert not machine.index.requests


def test_the_air_gap_and_one_download_for_many(machine):
    channel = {"TCPROV_CONDA_CHANNEL": machine.index.channel}
    machine.tcprov("download", "--dest", "carried", SMALL, env=channel)
    one = machine.index.sent
    machine.tcprov("install", "--offline", SMALL, env={"TCPROV_FIND_LINKS": "carried"})
    shutil.rmtree(machine.cache)
    command = [machine.python, "-m", "tcprov", "install", SMALL]
    ranks = [machine.start(*command, env=channel) for _ in range(16)]
    assert len({rank.communicate()[0] for rank in ranks}) == 1 and machine.index.sent == 2 * one

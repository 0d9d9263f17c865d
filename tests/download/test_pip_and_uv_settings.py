"""Settings under which pip or uv gets a package. Most are tried with that tool, then tcprov."""

import base64
import os
import shutil
import subprocess

import lab
import pytest
import trustme
from server import Index

pytestmark = pytest.mark.usefixtures("dependencies")
WHEEL = lab.tool("ninja")["options"][0][0]["file"]
DEAD = "http://127.0.0.1:9"


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


@pytest.fixture
def site(machine):
    """Nothing is named to tcprov. A proxy that refuses keeps every default off the network."""
    machine.env.update(TCPROV_INDEX_URL=None, https_proxy=DEAD, no_proxy="127.0.0.1,localhost")
    machine.env.update(PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_RETRIES="0", UV_HTTP_RETRIES="0")
    machine.env["PIP_CONFIG_FILE"] = os.devnull
    return machine


def wheel_in(folder):
    folder.mkdir(parents=True)
    shutil.copy(lab.wheel(WHEEL), folder)
    return folder


def agree(site, tool, code=0, **named):
    target = ["--target", site.folder / "target", "ninja"]
    if tool == "pip":
        env = {"PYTHONPATH": lab.layer("pip")}
        site.run(site.python, "-m", "pip", "install", *target, env=env, code=code, **named)
    else:
        uv = [lab.UV, "pip", "install", "--no-cache", "--python", site.python]
        assert bool(site.run(*uv, *target, code=None, **named).returncode) == bool(code)
    site.index.requests.clear()
    return site.tcprov("install", "ninja", code=code, **named)


def test_an_at_sign_in_the_path_sends_the_login_to_no_other_host(site):
    site.index.logins["/feed@127.0.0.1:9"] = basic("ada:secret")
    origin = site.index.origin.replace("//", "//ada:secret@")
    site.env["PIP_INDEX_URL"] = f"{origin}/feed@127.0.0.1:9/simple"
    assert "secret" not in agree(site, "pip").stderr and site.index.requests


@pytest.mark.parametrize("as_page", [False, True])
def test_an_at_sign_in_a_file_url(site, as_page):
    folder = wheel_in(site.folder / "me@corp/wheels")
    (folder / "links.html").write_text(f'<a href="{WHEEL}">{WHEEL}</a>')
    site.env.update(PIP_NO_INDEX="y", PIP_FIND_LINKS=f"file://{folder}{'/links.html' * as_page}")
    agree(site, "pip")


def test_two_indexes_on_one_host_keep_their_own_logins(site):
    site.index.logins = {"/a": basic("ada:one"), "/b": basic("bob:two")}
    site.index.empty_feeds = ["/b"]
    host = site.index.origin.removeprefix("http://")
    site.env["PIP_INDEX_URL"] = f"http://ada:one@{host}/a/simple"
    site.env["PIP_EXTRA_INDEX_URL"] = f"http://bob:two@{host}/b/simple"
    agree(site, "pip")
    sent = {(path[:2], headers["Authorization"]) for path, headers in site.index.requests}
    assert sent <= set(site.index.logins.items())


@pytest.mark.parametrize("how", ["cert in ~", "cert folder", "client in ~", "uv client", "uv *"])
def test_certificates(site, how):
    authority = trustme.CA()
    (site.home / "certs").mkdir()
    authority.cert_pem.write_to_path(site.home / "certs/ca.pem")
    subprocess.run([lab.program("openssl"), "rehash", site.home / "certs"], check=True)
    authority.issue_cert("ada").private_key_and_cert_chain_pem.write_to_path(site.home / "me.pem")
    settings = {
        "cert in ~": {"PIP_CERT": "~/certs/ca.pem"},
        "cert folder": {"PIP_CERT": site.home / "certs"},
        "client in ~": {"PIP_CERT": "~/certs/ca.pem", "PIP_CLIENT_CERT": "~/me.pem"},
        "uv client": {
            "SSL_CERT_FILE": site.home / "certs/ca.pem",
            "SSL_CLIENT_CERT": site.home / "me.pem",
        },
        "uv *": {},
    }
    (site.folder / "uv.toml").write_text('allow-insecure-host = ["*"]' * (how == "uv *"))
    tool = "uv" if how.startswith("uv") else "pip"
    with Index(authority.issue_cert("localhost"), authority if "client" in how else None) as secure:
        site.env.update(settings[how], **{f"{tool.upper()}_INDEX_URL": secure.url})
        agree(site, tool)


def test_a_faulty_cert_costs_a_local_install_nothing(site):
    site.env.update(PIP_CERT="/nowhere", TCPROV_FIND_LINKS=wheel_in(site.folder / "wheels"))
    assert os.path.exists(site.tcprov("install", "ninja").stdout.strip())


@pytest.mark.parametrize(("tool", "variable"), [("pip", "PIP_TIMEOUT"), ("uv", "UV_HTTP_TIMEOUT")])
def test_a_slow_mirror_gets_the_time_that_it_is_allowed(site, tool, variable):
    # tcprov's own limit is shortened, so that the test need not wait for it.
    impatient = (
        "import tcprov.cli, tcprov.download.http as h; h.STALL_SECONDS = 0.2; tcprov.cli.main()"
    )
    install = [site.python, "-c", impatient, "install", "ninja"]
    site.index.delay = 1
    site.env[f"{tool.upper()}_INDEX_URL"] = site.index.url
    site.run(*install, code=1)
    site.run(*install, env={variable: "60"})


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("index-url = {url}\nno-index = y", 1),
        ("pypi-url = {url}", 0),
        ("index-url = {url}\nno-proxy-env = true", 0),
    ],
)
def test_pips_rarer_spellings(site, options, code):
    (site.folder / "pip.conf").write_text("[global]\n" + options.format(url=site.index.url))
    site.env["PIP_CONFIG_FILE"] = site.folder / "pip.conf"
    if "proxy" in options:
        site.env.update(http_proxy=DEAD, no_proxy=None)
    agree(site, "pip", code)
    assert bool(site.index.requests) != bool(code)


def test_uv_offline(site):
    site.env.update(UV_DEFAULT_INDEX=site.index.url, UV_OFFLINE="1")
    assert "offline" in agree(site, "uv", code=1).stderr and not site.index.requests


@pytest.mark.parametrize(
    "settings",
    [
        'index-url = "{dead}/simple"\nhttp-proxy = "{origin}"',
        'index-url = "{origin}/simple"\nhttp-proxy = "{dead}"\nno-proxy = ["127.0.0.1"]',
        'no-index = true\nfind-links = ["wheels"]',
        '[[index]]\nurl = "wheels"\nformat = "flat"\ndefault = true',
    ],
)
def test_uvs_settings_from_a_subfolder(site, settings):
    (site.folder / "uv.toml").write_text(settings.format(origin=site.index.origin, dead=DEAD))
    site.env["no_proxy"] = None
    subfolder = wheel_in(site.folder / "wheels").with_name("subfolder")
    subfolder.mkdir()
    agree(site, "uv", cwd=subfolder)


@pytest.mark.parametrize(
    ("folder", "env", "feed"),
    [
        ("root/members/one/src", {}, "root"),
        ("root/members/excluded", {}, "excluded"),
        ("root/outsider", {}, "outsider"),
        ("root/members/not/deep", {}, "deep"),
        ("root/members/unmanaged", {}, "unmanaged"),
        ("root/any/depth", {}, "root"),
        (".", {"UV_PROJECT": "root/members/one"}, "root"),
        (".", {"UV_WORKING_DIR": "root"}, "root"),
        ("root/members/one", {"UV_DEFAULT_INDEX": "named"}, "named"),
    ],
)
def test_uvs_workspaces_and_names_of_indexes(site, folder, env, feed):
    def index(name, kind):
        url = f"{site.index.origin}/{name}/simple"
        return f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\n{kind} = true\n'

    (site.folder / "root/members/one/src").mkdir(parents=True)
    others = ("one", "excluded", "unmanaged", "not/deep")
    projects = ["root", "root/outsider", "root/any/depth", *(f"root/members/{p}" for p in others)]
    for project in projects:
        name = os.path.basename(project)
        text = f'[project]\nname = "{name}"\nversion = "1"\n'
        text += "[tool.uv]\nmanaged = false\n" * (name == "unmanaged") + index(name, "default")
        if name == "root":
            text += index("named", "explicit") + "[tool.uv.workspace]\n"
            text += 'members = ["members/*", "any/**/depth"]\n'
            text += 'exclude = ["members/excluded", "members/not"]'
        (site.folder / project).mkdir(parents=True, exist_ok=True)
        (site.folder / project / "pyproject.toml").write_text(text)
    feeds = {f"/{os.path.basename(project)}" for project in projects} | {"/named"}
    site.index.empty_feeds = feeds - {f"/{feed}"}
    site.env.update(env)
    agree(site, "uv", cwd=site.folder / folder)
    assert site.index.requests[0][0].startswith(f"/{feed}/")


def test_an_index_in_a_file_that_only_uv_can_read_keeps_the_public_one_off(site):
    (site.folder / "uv.toml").write_text(f'index = [{{\n  url = "{site.index.url}",\n}}]')
    said = site.tcprov("install", "ninja", code=None).stderr
    assert "proxy" not in said and (site.index.requests or "TCPROV_INDEX_URL" in said)


@pytest.mark.parametrize("kind", ["explicit = true", 'format = "flat"'])
def test_a_default_index_of_uvs_replaces_the_public_one(site, kind):
    site.index.page_faults = [404] * 9
    index = f'[[index]]\nname = "ours"\nurl = "{site.index.url}/"\ndefault = true\n{kind}'
    (site.folder / "uv.toml").write_text(index)
    assert "proxy" not in agree(site, "uv", code=1).stderr


def test_a_user_in_the_url_with_the_password_in_a_variable(site):
    site.index.login = basic("ada:s3cr@t")
    url = site.index.url.replace("//", "//ada@")
    (site.folder / "uv.toml").write_text(f'[[index]]\nname = "ours"\nurl = "{url}"\ndefault = true')
    site.env.update(UV_INDEX_OURS_USERNAME="ada", UV_INDEX_OURS_PASSWORD="s3cr@t")
    agree(site, "uv")
    shutil.rmtree(site.cache)
    site.tcprov("install", "ninja", env={"UV_INDEX_OURS_USERNAME": None})

"""Where `tcprov ensure` and the conda package install the hook, and where they must not."""

import os
import shutil
import sys

import lab
import pytest

from tcprov import hook


@pytest.fixture
def user(gb10):
    del gb10.env["TCPROV_NO_PERSIST"]
    return gb10


def stored(machine):
    """Return the installed hook's options, or None if there is no hook."""
    installed = hook.find(hook.Environment.of(machine.python))
    return installed and installed.options


@pytest.mark.essential
def test_ensure_leaves_the_hook_out_where_it_would_act_against_the_user(user):
    user.tcprov("ensure", "--no-persist")
    for flags in (["--offline"], ["--no-workarounds"], ["--fallback", "none"], ["--ptxas", "12.9"]):
        said = user.tcprov("ensure", *flags).stdout
        assert f"against {flags[0]}" in said and "--persist" in said and "tcprov run" in said
    user.tcprov("ensure", env={"TCPROV_NO_PERSIST": '"Yes"'})
    user.tcprov("ensure", "--dry-run")
    user.tcprov("ensure", "--require-gpu", code=1)
    user.program("import tcprov; tcprov.ensure()")
    assert "contradict" in user.tcprov("ensure", "--persist", "--no-persist", code=2).stderr
    assert stored(user) is None
    user.tcprov("ensure", "--persist", "--offline", env={"TCPROV_NO_PERSIST": 1})
    assert stored(user) == {"offline": "True"}


def test_a_plain_ensure_stores_no_option_and_says_so(user):
    run = user.tcprov("ensure", "--json", "--strict", "--no-system", "--arch", "121")
    assert "does not keep --no-system and --strict" in run.stderr and stored(user) == {}
    assert run.stdout.rstrip().endswith("}")
    user.tcprov("ensure", "--persist", "--strict")
    assert "does not keep" not in user.tcprov("ensure", "--strict").stdout
    assert stored(user) == {"strict": "True"}


@pytest.mark.parametrize("release", ["1", "1-release-0.4"])
def test_the_hook_of_an_earlier_release_is_renewed_with_its_options(user, release):
    files = lab.ROOT / "tests/formats" / release / "hook"
    shutil.copytree(files, lab.site_packages(user.python), dirs_exist_ok=True)
    before = stored(user)
    assert "Renewed" in user.tcprov("ensure").stdout and stored(user) == before
    assert "It works." in user.tcprov("hook", "status").stdout
    assert "Renewed" not in user.tcprov("ensure").stdout


@pytest.mark.parametrize("damage", ["empty start-up file", "interpreter gone"])
def test_a_hook_that_status_calls_broken_is_renewed(user, damage):
    site = lab.site_packages(user.python)
    user.tcprov("ensure")
    if damage == "empty start-up file":
        (site / "tcprov-hook.pth").write_text("")
    else:
        other = lab.environment(user.folder / "other", [], with_tcprov=True)
        user.run(other, "-m", "tcprov", "hook", "install", "--python", user.python)
        shutil.rmtree(user.folder / "other")
    assert "`tcprov ensure` renews" in user.tcprov("hook", "status", code=1).stdout
    assert "Renewed" in user.tcprov("ensure").stdout
    assert "It works." in user.tcprov("hook", "status").stdout


def test_a_site_packages_that_is_not_the_users_own_is_left_alone(user):
    if os.getuid():
        pytest.skip("needs root, to give a folder to another user")
    os.chown(lab.site_packages(user.python), 12345, 12345)
    said = user.tcprov("ensure").stdout
    assert "belongs to another user" in said and "tcprov run" in said and stored(user) is None


def test_a_site_packages_that_cannot_be_written_does_not_fail_ensure(user, mounts):
    site = lab.site_packages(user.python)
    user.prefix = [lab.program("unshare"), "-rm", "/bin/sh", "-c"]
    user.prefix += ['mount --bind -o ro "$0" "$0" && exec "$@"', str(site)]
    assert "cannot be written" in user.tcprov("ensure").stdout and stored(user) is None


def test_a_python_outside_any_environment_is_left_alone(user):
    python = os.path.realpath(sys.executable)
    if os.path.isdir(f"{sys.base_prefix}/conda-meta"):
        pytest.skip("needs a Python that is not conda's")
    run = user.tcprov("ensure", "--python", python, env={"PYTHONPATH": lab.triton("3.4.0")[0]})
    assert "is not in a venv" in run.stdout and not hook.find(hook.Environment.of(python))


@pytest.mark.parametrize("has_triton", [True, False], ids=["with Triton", "before Triton"])
def test_the_conda_package_installs_the_hook_and_an_update_leaves_it_as_it_was(user, has_triton):
    if has_triton:
        (lab.site_packages(user.python) / "triton").symlink_to(lab.triton("3.4.0")[0] / "triton")

    def conda(*scripts, **env):
        for name in scripts:
            path = lab.ROOT / f"conda/{name}.sh"
            user.run("sh", path, env={"PREFIX": user.folder / "env", **env})
        return stored(user)

    assert conda("post-link", TCPROV_NO_PERSIST=1) is None
    assert conda("post-link") == {}
    assert "tcprov hook remove" in (user.folder / "env/.messages.txt").read_text()
    user.tcprov("ensure", "--persist", "--ptxas", "12.9")
    assert conda("pre-unlink") is None
    assert conda("post-link") == {"ptxas": "12.9"}
    user.tcprov("hook", "remove")
    assert conda("pre-unlink", "post-link", "pre-unlink") is None
    os.utime(user.folder / "env/.tcprov-hook.json", (0, 0))  # however long the update takes
    assert conda("post-link") is None

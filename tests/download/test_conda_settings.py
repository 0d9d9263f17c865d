"""tcprov looks for conda-forge's packages where the real conda would, given the same files."""

import json

import lab
import pytest

from tcprov.download.conda import CondaConfig, default_channel

MIRROR, PUBLIC = "https://mirror.invalid", default_channel()
LOOKALIKE = PUBLIC.rpartition(".")[0] + ".invalid"


@pytest.mark.parametrize(
    ("settings", "later_settings", "expected"),
    [
        ("channels: [conda-forge]", "", [PUBLIC]),
        ("channels: [nvidia, conda-forge/label/rc, conda-forge]", "", [PUBLIC]),
        (f"channels: ['{PUBLIC}/label/rc', conda-forge]", "", [PUBLIC]),
        (f"channels: ['{MIRROR}/conda-forge/linux-64/']", "", [f"{MIRROR}/conda-forge"]),
        (
            f"channel_alias: {MIRROR}\nchannels: [conda-forge/label/rc, conda-forge]",
            "",
            [f"{MIRROR}/conda-forge", f"{MIRROR}/conda-forge/label/rc"],
        ),
        (
            f"channel_alias: {MIRROR}\nchannels: [conda-forge-remote]",
            "",
            [f"{MIRROR}/conda-forge-remote", f"{MIRROR}/conda-forge"],
        ),
        (f"channels: [defaults]\ndefault_channels: ['{MIRROR}/all']", "", [f"{MIRROR}/all"]),
        (f"channels: ['{MIRROR}/all']", "", [f"{MIRROR}/all"]),
        ("channels: ['file:///srv/mirror']", "", ["file:///srv/mirror"]),
        (
            f"channel_alias: {LOOKALIKE}\nchannels: [conda-forge]",
            "",
            [f"{LOOKALIKE}/conda-forge"],
        ),
        (f"channels: ['{MIRROR}/ours', conda-forge]", "", [f"{MIRROR}/ours", PUBLIC]),
        (f"channels: [ours]\ncustom_multichannels: {{ours: ['{MIRROR}/a']}}", "", [f"{MIRROR}/a"]),
        (f"channels: #!final\n  - {MIRROR}/all", "channels: [conda-forge]", [f"{MIRROR}/all"]),
        (
            f"channel_alias: {MIRROR}  #!final\nchannels: [conda-forge]",
            "channel_alias: https://other.invalid",
            [f"{MIRROR}/conda-forge"],
        ),
    ],
)
def test_the_channels_are_condas(machine, settings, later_settings, expected):
    (machine.home / ".condarc").write_text(settings)
    (machine.home / "later.yml").write_text(later_settings)
    env = machine.environment({"CONDARC": machine.home / "later.yml"})
    ours = CondaConfig.of(env, str(machine.folder)).channels()
    assert ours == expected

    ask = (
        "import json; from conda.base.context import context; from conda.models.channel import *;"
        "context.__init__(); print(json.dumps(all_channel_urls(context.channels, ['linux-64'])))"
    )
    python = lab.conda_tool("conda", "conda") / "bin/python"
    condas = json.loads(machine.run(python, "-c", ask, env=env).stdout)
    assert f"{ours[0]}/linux-64" in condas
    assert (PUBLIC in ours) == (f"{PUBLIC}/linux-64" in condas)

"""Find conda-forge's address, and read the settings that the user has given conda or mamba."""

from __future__ import annotations

import os
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packageurl.contrib.purl2url import get_download_url
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from tcprov import system
from tcprov.log import warn

from .installers import InstallerConfig

CHANNEL = "conda-forge"
MAX_SETTINGS_BYTES = 1 << 20
_FILE_NAMES = (".condarc", "condarc", "condarc.d/*.yml", "condarc.d/*.yaml", ".mambarc")
_VARIABLES = ("channel_alias", "channels", "ssl_verify", "client_ssl_cert", "offline")


def default_channel() -> str:
    """Return conda-forge's address, which the package URL library knows."""
    name = f"pkg:conda/name@1?channel={CHANNEL}&subdir=noarch&type=conda"
    package = get_download_url(name)  # type: ignore[no-untyped-call]
    return str(package).rsplit("/", 2)[0]


def _files(environ: Mapping[str, str], prefix: str) -> list[Path]:
    """Return the configuration files in conda's order, in which a later file wins."""
    home = system.home(environ)
    base = environ.get("CONDA_ROOT") or environ.get("CONDA_EXE", "").rpartition("/bin/")[0]
    folders = ["/etc/conda", "/var/lib/conda", base, environ.get("MAMBA_ROOT_PREFIX")]
    if environ.get("XDG_CONFIG_HOME"):
        folders.append(f"{environ['XDG_CONFIG_HOME']}/conda")
    if home:
        folders += [f"{home}/.config/conda", f"{home}/.conda", home]
    folders += [environ.get("CONDA_PREFIX"), prefix]
    found = [
        path
        for folder in folders
        if folder and system.is_readable_folder(folder)
        for name in _FILE_NAMES
        for path in sorted(Path(folder).glob(name))
    ]
    named = (environ.get(variable, "").strip() for variable in ("CONDARC", "MAMBARC"))
    return found + [Path(name).expanduser() for name in named if name]


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise ValueError
        return dict(YAML(typ="safe", pure=True).load(path.read_bytes()) or {})
    except OSError:
        return {}
    except (YAMLError, ValueError, TypeError, RecursionError):
        warn(f"{path} is not a valid conda configuration, and is ignored.")
        return {}


@dataclass(frozen=True, repr=False)  # its URLs may hold passwords
class CondaConfig:
    values: Mapping[str, Any]
    environ: Mapping[str, str]

    @classmethod
    def of(cls, environ: Mapping[str, str], prefix: str) -> CondaConfig:
        layers = list(map(_read, _files(environ, prefix)))
        for name in _VARIABLES:
            for variable in (f"CONDA_{name.upper()}", f"MAMBA_{name.upper()}"):
                if environ.get(variable, "").strip():
                    layers.append({name: environ[variable]})
        values: dict[str, Any] = {}
        for name, value in (item for layer in layers for item in layer.items()):
            earlier = values.get(name)
            if name == "channels":
                listed = value if isinstance(value, list) else str(value).split(",")
                value = [*listed, *(earlier or ())]
            elif isinstance(value, dict) and isinstance(earlier, dict):
                value = {**earlier, **value}
            values[name] = value
        return cls(values, environ)

    def _texts(self, name: str, key: str | None = None) -> list[str]:
        value = self.values.get(name)
        if key:
            value = value.get(key) if isinstance(value, dict) else None
        items = value if isinstance(value, list) else [value]
        texts = (str(item).strip() for item in items if item is not None)
        return [string.Template(text).safe_substitute(self.environ) for text in texts if text]

    @property
    def is_offline(self) -> bool:
        return "".join(self._texts("offline")).lower() in ("true", "yes", "on", "1")

    def channels(self) -> list[str]:
        """Return the addresses from which this user gets conda-forge.

        A mirror replaces the default.
        """
        whole = [
            *self._texts("mirrored_channels", CHANNEL),
            *self._texts("custom_multichannels", CHANNEL),
        ]
        whole += [url for url in self._texts("channels") if re.search(f"[/-]{CHANNEL}", url)]
        parents = self._texts("custom_channels", CHANNEL) or self._texts("channel_alias")
        mirrors = [*whole, *(f"{parent.rstrip('/')}/{CHANNEL}" for parent in parents)]
        return [url for url in mirrors if "/" in url] or [default_channel()]

    def network(self, others: InstallerConfig, hosts: list[str]) -> InstallerConfig:
        """Return conda's proxy and certificates, or pip's and uv's where conda names none."""
        proxies = self._texts("proxy_servers", "https") or self._texts("proxy_servers", "http")
        own = dict.fromkeys(("http", "https"), proxies[0]) if proxies else others.proxies
        config = replace(others, proxies=own)
        verify = "".join(self._texts("ssl_verify"))
        if verify.lower() in ("false", "no", "off", "0", "<false>"):
            config.trusted_hosts = [*config.trusted_hosts, *hosts]
        elif "/" in verify or os.sep in verify:
            config.cert = str(Path(verify).expanduser())
        for certificate in self._texts("client_ssl_cert"):
            config.client_cert = str(Path(certificate).expanduser())
        return config

"""The package sources and network settings that the user has given pip and uv."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .. import locations
from ..log import logger

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(repr=False)  # its URLs may hold passwords
class InstallerConfig:
    main_indexes: list[str] = field(default_factory=list)  # these replace the default index
    extra_indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    no_index: bool = False
    proxy: str | None = None
    cert: str | None = None
    client_cert: str | None = None


def read(environ: Mapping[str, str], prefix: str) -> InstallerConfig:
    config = InstallerConfig()
    _add_pip(config, _pip_options(environ, prefix))
    _add_uv(config, environ)
    return config


def _is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def _config_folders(environ: Mapping[str, str]) -> tuple[list[Path], Path]:
    """The system's folders and the user's."""
    system = [*environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep), "/etc"]
    user = environ.get("XDG_CONFIG_HOME") or f"{locations.home(environ)}/.config"
    return [Path(folder) for folder in system], Path(user)


def _pip_files(environ: Mapping[str, str], prefix: str) -> list[Path]:
    """In pip's order: a later file wins."""
    named = environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    system, user = _config_folders(environ)
    files = [*(folder / "pip/pip.conf" for folder in system[:-1]), Path("/etc/pip.conf")]
    if not (named and os.path.exists(named)):
        files += [Path(f"{locations.home(environ)}/.pip/pip.conf"), user / "pip/pip.conf"]
    return [*files, Path(prefix, "pip.conf"), *([Path(named)] if named else [])]


def _pip_options(environ: Mapping[str, str], prefix: str) -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "download": {}, "install": {}}
    for path in _pip_files(environ, prefix):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, ValueError):
            logger.warning("tcprov: %s is not a valid pip configuration, and is ignored.", path)
            continue
        for name, values in sections.items():
            if parser.has_section(name):
                values.update((key.replace("_", "-"), text) for key, text in parser.items(name))
    options = {key: text for values in sections.values() for key, text in values.items()}
    for name, text in environ.items():
        if name.startswith("PIP_") and text.strip():
            options[name[4:].lower().replace("_", "-")] = text
    return {key.lstrip("-"): text.strip() for key, text in options.items()}


def _add_pip(config: InstallerConfig, options: Mapping[str, str]) -> None:
    config.main_indexes += options.get("index-url", "").split()
    config.extra_indexes += options.get("extra-index-url", "").split()
    config.find_links += options.get("find-links", "").split()
    config.trusted_hosts += options.get("trusted-host", "").split()
    config.no_index = _is_on(options.get("no-index"))
    config.proxy = options.get("proxy")
    config.cert, config.client_cert = options.get("cert"), options.get("client-cert")


def _uv_table(path: Path) -> dict[str, Any] | None:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError:
        return None
    except ValueError:
        logger.warning("tcprov: %s is not valid TOML, and is ignored.", path)
        return None
    return table.get("tool", {}).get("uv") if path.name == "pyproject.toml" else table


def _uv_tables(environ: Mapping[str, str]) -> list[dict[str, Any]]:
    """In uv's order: an earlier table wins."""
    if environ.get("UV_CONFIG_FILE"):
        tables = [_uv_table(Path(environ["UV_CONFIG_FILE"]))]
    elif _is_on(environ.get("UV_NO_CONFIG")):
        tables = []
    else:
        here, names = Path.cwd(), ("uv.toml", "pyproject.toml")
        nearby = (_uv_table(folder / name) for folder in (here, *here.parents) for name in names)
        system, user = _config_folders(environ)
        tables = [next((table for table in nearby if table is not None), None)]
        tables += [_uv_table(folder / "uv/uv.toml") for folder in (user, *system)]
    return [part for table in tables if table for part in (table.get("pip", {}), table)]


def _with_uv_login(url: str, name: str | None, environ: Mapping[str, str]) -> str:
    stem = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    user, password = environ.get(f"{stem}_USERNAME", ""), environ.get(f"{stem}_PASSWORD", "")
    if not name or not (user or password):
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)


def _add_uv(config: InstallerConfig, environ: Mapping[str, str]) -> None:
    def named(variable: str) -> list[str]:
        entries = (
            re.fullmatch(r"(?:([\w.-]+)=)?(.+)", e) for e in environ.get(variable, "").split()
        )
        return [_with_uv_login(entry[2], entry[1], environ) for entry in entries if entry]

    main = named("UV_DEFAULT_INDEX") + named("UV_INDEX_URL")
    config.extra_indexes += named("UV_INDEX") + named("UV_EXTRA_INDEX_URL")
    config.find_links += filter(None, map(str.strip, environ.get("UV_FIND_LINKS", "").split(",")))
    config.trusted_hosts += environ.get("UV_INSECURE_HOST", "").split()
    for table in _uv_tables(environ):
        for index in table.get("index", []):
            url = _with_uv_login(index.get("url", ""), index.get("name"), environ)
            if url and index.get("format") == "flat":
                config.find_links.append(url)
            elif url and not index.get("explicit"):
                (main if index.get("default") else config.extra_indexes).append(url)
        main += filter(None, [table.get("index-url")])
        config.extra_indexes += table.get("extra-index-url", [])
        config.find_links += table.get("find-links", [])
        config.trusted_hosts += table.get("allow-insecure-host", [])
        config.no_index |= bool(table.get("no-index"))
    config.main_indexes += main[:1]

"""Read the package sources and network settings that the user has given pip and uv."""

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

from tcprov import system
from tcprov.log import warn
from tcprov.system import native

from .errors import split_login

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# The uv settings that are read, each with an example of its kind.
_UV_SOURCES = {
    "index": [{"url": "", "name": "", "format": "", "default": True, "explicit": True}],
    "index-url": "",
    "extra-index-url": [""],
    "find-links": [""],
    "allow-insecure-host": [""],
    "no-index": True,
    "offline": True,
    "http-proxy": "",
    "https-proxy": "",
    "no-proxy": [""],
}
_UV_SHAPE = {**_UV_SOURCES, "pip": _UV_SOURCES}


@dataclass(repr=False)  # its URLs may hold passwords
class InstallerConfig:
    main_indexes: list[str] = field(default_factory=list)  # these replace the default index
    extra_indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    no_index: bool = False
    no_default_index: bool = False  # uv's default index is replaced, perhaps by a folder
    offline: bool = False
    timeout: float = 0
    proxies: dict[str, str] = field(default_factory=dict)  # by scheme
    no_proxy: list[str] = field(default_factory=list)
    ignores_proxy_variables: bool = False
    cert: str | None = None
    client_cert: str | None = None


def read(environ: Mapping[str, str], prefix: str) -> InstallerConfig:
    config = InstallerConfig()
    _add_pip(config, _pip_options(environ, prefix))
    _add_uv(config, environ)
    return config


def _is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "t", "true", "y", "yes", "on")


def _seconds(text: str | None) -> float:
    number = re.fullmatch(r"(\d+(?:\.\d*)?) *s?", (text or "").strip())
    return float(number[1]) if number else 0


def _file(text: str | None) -> str | None:
    return os.path.expanduser(text) if text else None


def _pip_files(environ: Mapping[str, str], prefix: str) -> list[Path]:
    """Return the configuration files in pip's order, in which a later file wins."""
    named = environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    shared, users = native.config_files("pip", environ)
    files = shared if named and os.path.exists(named) else shared + users
    files += [os.path.join(prefix, os.path.basename(users[-1])), *filter(None, [named])]
    return list(map(Path, files))


def _pip_options(environ: Mapping[str, str], prefix: str) -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "download": {}, "install": {}}
    for path in _pip_files(environ, prefix):
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, ValueError):
            warn(f"{path} is not a valid pip configuration, and is ignored.")
            continue
        for name, values in sections.items():
            if parser.has_section(name):
                values.update((key.replace("_", "-"), text) for key, text in parser.items(name))
    options = {key: text for values in sections.values() for key, text in values.items()}
    for name, text in environ.items():
        if name.startswith("PIP_") and text.strip():
            options[name[4:].lower().replace("_", "-")] = text
    return {key.lstrip("-"): text.strip().strip("\"'") for key, text in options.items()}


def _add_pip(config: InstallerConfig, options: Mapping[str, str]) -> None:
    def words(key: str) -> list[str]:
        return [word.strip("\"'") for word in options.get(key, "").split()]

    config.main_indexes += words("index-url") or words("pypi-url")
    config.extra_indexes += words("extra-index-url")
    config.find_links += words("find-links")
    config.trusted_hosts += words("trusted-host")
    config.no_index = _is_on(options.get("no-index"))
    config.timeout = _seconds(options.get("timeout") or options.get("default-timeout"))
    if options.get("proxy"):
        config.proxies = dict.fromkeys(("http", "https"), options["proxy"])
    config.ignores_proxy_variables = _is_on(options.get("no-proxy-env"))
    config.cert, config.client_cert = _file(options.get("cert")), _file(options.get("client-cert"))


def _check_shape(value: object, shape: object, key: str) -> None:
    """Raise TypeError, naming the key, where a value is not of its kind in _UV_SHAPE."""
    if isinstance(shape, dict) and isinstance(value, dict):
        for name in filter(value.__contains__, shape):
            _check_shape(value[name], shape[name], name)
    elif isinstance(shape, list) and isinstance(value, list):
        for item in value:
            _check_shape(item, shape[0], f"each {key}")
    elif type(value) is not type(shape):
        kind = {dict: "a table", list: "a list", str: "text", bool: "true or false"}[type(shape)]
        raise TypeError(f"{key} must be {kind}")


def _uv_table(path: Path) -> dict[str, Any] | None:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
        in_project = path.name == "pyproject.toml"
        _check_shape(table, {"tool": {"uv": _UV_SHAPE}} if in_project else _UV_SHAPE, path.name)
    except OSError:
        return None
    except ValueError:
        warn(f"{path} is not valid TOML, and is ignored.")
        return None
    except TypeError as error:
        warn(f"{path} is ignored: {error}.")
        return None
    own: dict[str, Any] | None = table.get("tool", {}).get("uv") if in_project else table
    for part in (own, own.get("pip", {})) if own else ():
        _anchor_paths(part, path.absolute().parent)
    return own


def _anchor_paths(table: dict[str, Any], folder: Path) -> None:
    """Make relative paths start from the file that names them, as uv does."""

    def anchored(text: str) -> str:
        return text if "://" in text or not text else str(folder / os.path.expanduser(text))

    for name in ("find-links", "extra-index-url"):
        table[name] = list(map(anchored, table.get(name, [])))
    table["index-url"] = anchored(table.get("index-url", ""))
    for index in table.get("index", []):
        index["url"] = anchored(index.get("url", ""))


def _uv_tables(environ: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return the tables of settings in uv's order, in which an earlier table wins."""
    if environ.get("UV_CONFIG_FILE"):
        tables = [_uv_table(Path(environ["UV_CONFIG_FILE"]))]
    elif _is_on(environ.get("UV_NO_CONFIG")):
        tables = []
    else:
        [here] = map(Path, system.absolute(["."]) or ["/"])
        names = ("uv.toml", "pyproject.toml")
        nearby = (_uv_table(folder / name) for folder in (here, *here.parents) for name in names)
        shared, users = native.config_files("uv", environ)
        tables = [next((table for table in nearby if table is not None), None)]
        tables += [_uv_table(Path(file)) for file in (users[-1], *shared)]
    return [part for table in tables if table for part in (table.get("pip", {}), table)]


def _with_uv_login(url: str, name: str | None, environ: Mapping[str, str]) -> str:
    stem = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    user, password = environ.get(f"{stem}_USERNAME", ""), environ.get(f"{stem}_PASSWORD", "")
    if not name or not (user or password):
        return url
    login, url = split_login(url)
    own_user, _, own_password = (login or "").partition(":")
    user, password = quote(user, safe="") or own_user, quote(password, safe="") or own_password
    return url.replace("://", f"://{user}:{password}@", 1)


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
    config.offline = _is_on(environ.get("UV_OFFLINE"))
    config.timeout = max(config.timeout, _seconds(environ.get("UV_HTTP_TIMEOUT")))
    config.client_cert = config.client_cert or _file(environ.get("SSL_CLIENT_CERT"))
    for table in _uv_tables(environ):
        for index in table.get("index", []):
            config.no_default_index |= bool(index.get("default"))
            url = _with_uv_login(index.get("url", ""), index.get("name"), environ)
            # An explicit index serves only the packages that name it, unless there is no other.
            if not url or (index.get("explicit") and not index.get("default")):
                continue
            if index.get("format") == "flat":
                config.find_links.append(url)
            else:
                (main if index.get("default") else config.extra_indexes).append(url)
        main += filter(None, [table.get("index-url")])
        config.extra_indexes += table.get("extra-index-url", [])
        config.find_links += table.get("find-links", [])
        config.trusted_hosts += table.get("allow-insecure-host", [])
        config.no_index |= bool(table.get("no-index"))
        config.offline |= bool(table.get("offline")) and "UV_OFFLINE" not in environ
        config.no_proxy += table.get("no-proxy", [])
        for scheme in ("http", "https"):
            if table.get(f"{scheme}-proxy"):
                config.proxies.setdefault(scheme, table[f"{scheme}-proxy"])
    config.main_indexes += main[:1]

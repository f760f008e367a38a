"""Takes the secrets out of URLs. All text that leaves the program goes through here."""

import re

CREDENTIALS = r"(?:(?:(?<=s3://)|(?![^/:@]*:[0-9]+/))[^/:@\s]*:[^@\s]*|[^/@\s]*)@"
"""After `://`. A password may hold a slash, but only S3 has no HOST:PORT there that would then look like one."""
_URL = re.compile(
    rf"""(?P<scheme>[a-z][a-z0-9+.-]{{0,30}}://)(?P<user>{CREDENTIALS})?
    (?P<place>(?:(?![a-z][a-z0-9+.-]{{0,30}}://)[^?\#\n])*)  # a key in a bucket may hold spaces
    (?P<options>[?\#][^\s"']*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_SHOWN_OPTIONS = frozenset(
    {"allow_bucket_creation", "allow_bucket_deletion", "allow_delayed_open", "endpoint_override", "region", "scheme"}
)


def without_secrets(text: str) -> str:
    """A URL loses its user and password, and the value of every option that is not known to be harmless."""
    return _URL.sub(_redacted, text) if "://" in text else text


def _redacted(url: re.Match[str]) -> str:
    options = url["options"] or ""
    is_container = url["scheme"].lower().startswith("abfs") and ":" not in (url["user"] or ":")
    start = url["scheme"] + (url["user"] if is_container else "") + url["place"]
    if "=" not in options and not url["scheme"].lower().startswith("http"):  # the ? of a glob
        return start + options
    ending = options[len(options.rstrip(".,;:)")) :]
    shown = [_option(option) for option in re.split("[&#]", options[1 : len(options) - len(ending)]) if option]
    return start + options[:1] + "&".join(shown) + ending


def _option(option: str) -> str:
    name, is_pair, value = option.partition("=")
    if name in _SHOWN_OPTIONS:
        return f"{name}={re.sub('(^|(?<=//)|(?<=%2F))[^/]*(@|%40)', '', value)}"
    return f"{name}=***" if is_pair and value.strip("=") else "***"

"""What `inspect` says of a `.litertlm` or `.task` bundle."""

from typing import TYPE_CHECKING, Any

from pipeline.cli.console import show, show_table

if TYPE_CHECKING:
    from interpreter.formats.bundles import Bundle

_STOP_TOKENS_SHOWN = 4


def describe_bundle(bundle: "Bundle") -> dict[str, Any]:
    sections = [{"name": name, "kind": kind, "bytes": len(content)} for name, kind, content in bundle.sections]
    return {"sections": sections, "chat": (chat := bundle.chat()) and vars(chat)}


def show_bundle(contents: dict[str, Any]) -> None:
    show_table(["in the bundle", "kind", "bytes"], [tuple(section.values()) for section in contents["sections"]])
    if chat := contents["chat"]:
        stops = chat["stop_tokens"]
        more = f" and {len(stops) - _STOP_TOKENS_SHOWN} more" if stops[_STOP_TOKENS_SHOWN:] else ""
        show(f"start token: {chat['start_token']!r}")
        show(f"stop tokens: {', '.join(map(repr, stops[:_STOP_TOKENS_SHOWN])) or 'none'}{more}")
        show(
            f"chat template: {'Jinja' if chat['template'] else 'prefixes and suffixes' if chat['affixes'] else 'none'}"
        )
    show()

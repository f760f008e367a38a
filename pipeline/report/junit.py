"""`--junit`: a test case for each verdict and for each gate."""

from collections.abc import Sequence
from contextlib import suppress
from xml.etree import ElementTree

from pipeline.errors import JobFailed, cause_of, printable
from pipeline.report.findings import findings, requirement_line
from pipeline.results.summary import Summary
from pipeline.storage.location import file_name, folder_of
from pipeline.storage.store import Store

_SUITE = b'<testsuite name="circleval"'


def write_junit(location: str, summary: Summary) -> None:
    suite = ElementTree.SubElement(root := ElementTree.Element("testsuites"), "testsuite", name="circleval")
    for gate in dict.fromkeys(check.require for check in summary.requirements):
        checks = [check for check in summary.requirements if check.require == gate]
        lines = {requirement_line(check, summary): check.met for check in checks}
        _add_case(suite, gate, list(lines), [line for line, met in lines.items() if not met])
    for finding in findings(summary):
        # Where there are gates, they say how much loss is too much.
        is_allowed = finding.verdict == "worse" and bool(summary.requirements)
        lines = dict.fromkeys([finding.headline, *finding.details], finding.tone != "bad" or is_allowed)
        _add_case(suite, f"verdict on {finding.model}", list(lines), [line for line, met in lines.items() if not met])
    for element in (root, suite):
        element.attrib |= {"tests": str(len(suite)), "failures": str(len(suite.findall("*/failure"))), "errors": "0"}
    ElementTree.indent(root)
    try:
        Store(folder_of(location)).put(file_name(location), ElementTree.tostring(root, "utf-8", xml_declaration=True))
    except OSError as error:
        raise JobFailed(f"cannot write --junit {location}: {cause_of(error)}") from error


def _add_case(suite: ElementTree.Element, name: str, lines: Sequence[str], failures: Sequence[str]) -> None:
    case = ElementTree.SubElement(suite, "testcase", classname="circleval", name=printable(name))
    if failures:
        failure = ElementTree.SubElement(case, "failure", message=printable(failures[0]))
        failure.text = "\n".join(map(printable, failures))
    ElementTree.SubElement(case, "system-out").text = "\n".join(map(printable, lines))


def withdraw_junit(location: str | None) -> None:
    """Deletes the file of an earlier job, which would pass for this one's if this one never gets to its verdict."""
    if location:
        with suppress(OSError, ValueError):  # writing the new one will say what is wrong with the place
            store, name = Store(folder_of(location)), file_name(location)
            if _SUITE in store.read(name)[:500]:
                store.delete(name)

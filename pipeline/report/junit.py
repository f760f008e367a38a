"""`--junit`: a test case for each gate."""

from xml.etree import ElementTree

from pipeline.errors import JobFailed, cause_of
from pipeline.report.findings import requirement_line
from pipeline.report.wording import printable
from pipeline.results.summary import Summary
from pipeline.storage.location import file_name, folder_of
from pipeline.storage.store import Store


def write_junit(location: str, summary: Summary) -> None:
    gates = dict.fromkeys(check.require for check in summary.requirements)
    suite = ElementTree.SubElement(root := ElementTree.Element("testsuites"), "testsuite", name="circleval")
    for gate in gates:
        case = ElementTree.SubElement(suite, "testcase", classname="circleval", name=printable(gate))
        lines = {
            printable(requirement_line(check, summary)): check.met
            for check in summary.requirements
            if check.require == gate
        }
        if unmet := [line for line, met in lines.items() if not met]:
            ElementTree.SubElement(case, "failure", message=unmet[0]).text = "\n".join(unmet)
        ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    for element in (root, suite):
        element.attrib |= {"tests": str(len(gates)), "failures": str(len(suite.findall("*/failure"))), "errors": "0"}
    ElementTree.indent(root)
    try:
        Store(folder_of(location)).put(file_name(location), ElementTree.tostring(root, "utf-8", xml_declaration=True))
    except OSError as error:
        raise JobFailed(f"cannot write --junit {location}: {cause_of(error)}") from error

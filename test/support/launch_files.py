"""The node commands of a launch file, for tests where `launch` is not installed."""

import re
from xml.etree import ElementTree

from support.helpers import ROOT

_INNERMOST_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")


def read_node_arguments(file_name, **launch_arguments):
    """Return the ROS arguments of each node that the launch file starts, by executable."""
    variables = {name: str(value) for name, value in launch_arguments.items()}
    return dict(
        _iter_nodes(ElementTree.parse(ROOT / "launch" / file_name).getroot(), variables, [])
    )


def _substitute_variables(text, variables):
    def evaluate_match(match):
        kind, name, *default = match[1].split()
        if kind == "find-pkg-share":
            return str(ROOT)
        assert kind == "var"
        return variables.get(name, *default) if default else variables[name]

    while _INNERMOST_SUBSTITUTION.search(text):
        text = _INNERMOST_SUBSTITUTION.sub(evaluate_match, text)
    return text


def _iter_nodes(parent, variables, ros_arguments):
    """Yield (executable, ROS arguments), and add what `parent` sets to the last two arguments."""
    for element in parent:
        if element.tag == "executable":
            continue
        values = {key: _substitute_variables(text, variables) for key, text in element.items()}
        if values.get("if") == "false" or values.get("unless") == "true":
            continue
        match element.tag:
            case "arg" | "let" if "value" in values:
                variables[values["name"]] = values["value"]
            case "arg":
                if values["name"] not in variables:
                    variables[values["name"]] = values["default"]
            case "param" if "from" in values:
                ros_arguments += ["--params-file", values["from"]]
            case "param" | "set_parameter":
                ros_arguments += ["-p", "{name}:={value}".format(**values)]
            case "remap" | "set_remap":
                ros_arguments += ["-r", "{from}:={to}".format(**values)]
            case "group":
                yield from _iter_nodes(element, dict(variables), list(ros_arguments))
            case "include":
                included = ElementTree.parse(values["file"]).getroot()
                yield from _iter_nodes([*element, *included], variables, ros_arguments)
            case "node":
                node_arguments = list(ros_arguments)
                yield from _iter_nodes(element, variables, node_arguments)
                yield values["exec"], node_arguments
            case _:
                raise ValueError(f"unsupported element <{element.tag}>")

"""One compiled kernel, as a profiler lists it, made into a module of HLO text."""

import re
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

_TYPE = r"\w+\[[\d,]*\](?:\{[^{}]*\})?"
_LINE = re.compile(rf"( *)%(\S+) = ({_TYPE}|\(.*?\)) ([\w-]+)\((.*?)\)((?:, [a-z_]+=.*)?)$")
_OPERAND = re.compile(rf"({_TYPE}|\((?:{_TYPE}|, |/\*\w+=\d+\*/)*\)) %([\w.-]+)")
_COMBINE = "%combine {\n  %a = f32[] parameter(0)\n  %b = f32[] parameter(1)\n  ROOT %c = f32[] add(%a, %b)\n}\n"


@dataclass
class _Line:
    name: str
    type: str
    opcode: str
    operands: list[tuple[str, str]]  # each one's type and name
    literal: str
    attributes: str
    inner: list["_Line"] = field(default_factory=list)

    def text(self):
        operands = ", ".join(f"%{name}" for _, name in self.operands) or self.literal
        attributes = re.sub(r"to_apply=%[\w.-]+", "to_apply=%combine", self.attributes)
        return f"%{self.name} = {self.type} {self.opcode}({operands}){attributes}"


def _parsed(text):
    """Return the lines, each with those that are indented below it."""
    levels = [[]]
    for row in text.splitlines():
        indent, name, type, opcode, operands, attributes = _LINE.match(row).groups()
        line = _Line(name, type, opcode, _OPERAND.findall(operands), operands, attributes)
        levels[len(indent) // 2 + 1 :] = [line.inner]
        levels[-2].append(line)
    return levels[0]


def _shape(type):
    return type.partition("{")[0]


def _unlisted(lines):
    """Return the types of the parameters, which a listing omits, by name."""
    listed = {line.name for line in lines}
    return {name: type for line in lines for type, name in line.operands if name not in listed}


def _computation(name, lines, parameters, results):
    """Return a computation's text, after that of its fusions. The results are the last ops that have their shapes."""
    by_name = {line.name: line for line in lines}
    order = TopologicalSorter({line.name: [name for _, name in line.operands] for line in lines}).static_order()
    ordered = [by_name[line_name] for line_name in order if line_name in by_name]
    read = {operand for line in lines for _, operand in line.operands}
    candidates = sorted(ordered, key=lambda line: line.name not in read)[::-1]
    roots = []
    for type in re.findall(_TYPE, results):
        found = next((line for line in candidates if _shape(line.type) == _shape(type)), None)
        if found:
            candidates.remove(found)
            found.type = type
            roots.append(found)
    before = ""
    for line in ordered:
        if line.opcode == "fusion":
            line.attributes = f", kind=kLoop, calls=%{line.name}.body"
            before += _computation(f"{line.name}.body", line.inner, _matched(line), line.type)
    body = [f"%{argument} = {type} parameter({number})" for number, (argument, type) in enumerate(parameters)]
    body += [line.text() for line in ordered]
    if roots and results.startswith("("):
        types = ", ".join(root.type for root in roots)
        names = ", ".join(f"%{root.name}" for root in roots)
        body.append(f"ROOT %{name}.all = ({types}) tuple({names})")
    elif roots:
        body[len(parameters) + ordered.index(roots[0])] = f"ROOT {roots[0].text()}"
    return before + f"%{name} {{\n  " + "\n  ".join(body) + "\n}\n"


def _matched(fusion):
    """Return a parameter for each of a fusion's operands: one of the same type, or else of the same shape."""
    waiting = _unlisted(fusion.inner)
    found = {}
    for same in (str, _shape):
        for place, (type, _) in enumerate(fusion.operands):
            name = next((name for name, theirs in waiting.items() if same(theirs) == same(type)), None)
            if name and place not in found:
                found[place] = name, waiting.pop(name)
    return [found.get(place, (f"{fusion.name}.{place}", type)) for place, (type, _) in enumerate(fusion.operands)]


def module_of(instruction, body=""):
    """Return the HLO text of a module that runs one kernel.

    Args:
        instruction: The kernel's line of HLO.
        body: A fusion's body: whole computations, or a list of the instructions within it.
    """
    (line,) = _parsed(instruction)
    line.operands = [(type, f"argument.{place}") for place, (type, _) in enumerate(line.operands)]
    parameters = [(name, type) for type, name in line.operands]
    if body.endswith("}") and "\n}" in body:
        entry = [f"%{name} = {type} parameter({place})" for place, (name, type) in enumerate(parameters)]
        return f"HloModule kernel\n{body}\nENTRY %main {{\n" + "\n".join([*entry, f"ROOT {line.text()}"]) + "\n}\n"
    line.inner = _parsed(body)
    text = _computation("main", [line], parameters, line.type if line.type[0] != "(" else "")
    return f"HloModule kernel\n{_COMBINE}" + text.replace("%main {", "ENTRY %main {")

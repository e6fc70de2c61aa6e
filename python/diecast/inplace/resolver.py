"""Has the compiler resolve a policy over a model's uses, and reads its report."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from diecast._compiler import Policy, policy_options, run_compiler
from diecast._temporary import temporary_folder
from diecast.errors import CompileError
from diecast.inplace.decisions import Decision, Encoding, Use
from diecast.inplace.skeleton import write_skeleton
from diecast.inplace.uses import FLOATS, Held, Site, Uses

_NAMES = {dtype: name for name, dtype in FLOATS.items()}
_FIELDS = {"weight": "product", "embedding": "lookup"}
_NEEDS_CALL = "pass an example call, or use diecast.compile"


@dataclass(frozen=True)
class Answer:
    report: str
    warnings: list[str]


def ask(
    model: torch.nn.Module,
    uses: Uses,
    policy: Policy | None,
    attending: Iterable[str] = (),
    formats: Mapping[Held, str] | None = None,
    form: str = "json",
) -> Answer:
    with temporary_folder() as folder:
        (folder / "model").write_text(write_skeleton(model, uses, attending, formats or {}))
        command = ["explain", "model", f"--format={form}", "-o", "report"]
        command += policy_options(policy, folder)
        lists_rules = policy is not None and not uses.called
        command += ["--function-rules=functions"] if lists_rules else []
        try:
            messages = run_compiler(folder, command)
        finally:
            # This says more than the compiler's own complaint that no function matches.
            if (folder / "functions").exists():
                _check_function_rules((folder / "functions").read_text(errors="replace"), uses)
        return Answer((folder / "report").read_text(errors="replace"), messages)


def _check_function_rules(lines: str, uses: Uses) -> None:
    """Without a call no function is known, so an optional rule would pass over the model."""
    for line in lines.splitlines():
        sets, place = line.split(" ", 1)
        if sets != "math" or any(uses.sites.values()):
            raise CompileError(
                f"{place}: the rule selects by 'function', and the modules' types do not tell "
                f"which functions run; {_NEEDS_CALL}"
            )


@dataclass
class Resolution:
    decisions: dict[Held, Decision]
    """For each fp32, bf16 or fp16 tensor."""
    changed: set[Held]
    """Those that must be replaced for their decision to hold."""
    widening: set[str]
    """The modules in which a product gives fp32 where the model had 16 bits."""
    attentions: dict[str, torch.dtype]
    """What a rule rounds the operands of QK^T and PV to, by their unit."""
    math: set[str]
    """The modules whose ops run in fp32."""


def _describe(use: Mapping[str, Any]) -> str:
    rules = ", ".join(dict.fromkeys(use["rules"].values())) or "the model"
    return f"compute {use['compute']} and output {use['output']} in '{use['module']}' (by {rules})"


def _is_set(use: Mapping[str, Any], entry: Mapping[str, Any]) -> bool:
    """Whether a rule gives a use its dtypes. A skip is listed too, always with `gather`."""
    rules = use["rules"]
    is_skip = "gather" in entry["rules"] and rules.get("compute") == rules.get("output")
    return bool(rules) and not is_skip


def _merge(name: str, uses: list[dict[str, Any]], dtype: torch.dtype) -> Use:
    """A tensor cannot tell which module reads it, so its uses of one kind must agree."""
    is_free = not any(use["is_set"] for use in uses)
    distinct = {Use(FLOATS[use["compute"]], FLOATS[use["output"]], is_free): use for use in uses}
    if len(distinct) > 1 and any(use["is_changed"] for use in uses):
        first, second, *_ = map(_describe, distinct.values())
        raise CompileError(
            f"'{name}' has {first}, and {second}; in place, a tensor's uses of one kind share "
            "their dtypes, so give both the same, or use diecast.compile"
        )
    return max(distinct, key=lambda use: use.compute.itemsize, default=Use(dtype, dtype))


def _decide(held: Held, entry: Mapping[str, Any]) -> Decision:
    name, channels, dtype = held.names[0], tuple(entry["channels"]), held.tensor.dtype
    fields = {
        field: [use for use in entry["uses"] if _FIELDS.get(use["kind"], "other") == field]
        for field in ("product", "lookup", "other")
    }
    # The compiler does not tell a buffer's uses apart.
    merged = {
        field: _merge(name, entry["uses"] if held.is_buffer else uses, dtype)
        for field, uses in fields.items()
    }
    return Decision(
        name=name,
        storage=Encoding(entry["storage"], channels),
        gather=Encoding(entry["gather"], channels),
        reduce=FLOATS[entry["reduce"]],
        # The report calls every quantised tensor frozen. One that no rule freezes must instead
        # fail if it gets a gradient.
        frozen="frozen" in entry["rules"],
        saturates=entry["overflow"] == "saturate",
        **merged,
    )


def _find_math(report: Mapping[str, Any], uses: Uses) -> set[str]:
    sites = [Site(s["module"], tuple(s["functions"])) for s in report.get("fp32_math", ())]
    modules = {site.module for site in sites if not site.functions}
    for site in sites:
        if site.module not in modules and uses.sites.get(site):
            raise CompileError(
                f"a rule sets 'math' by 'function' for {' > '.join(site.functions[-2:])} in "
                f"'{site.module}', which cannot be done in place; select a 'module' or a 'class' "
                "there, or use diecast.compile"
            )
    return modules


def read_report(text: str, uses: Uses) -> Resolution:
    report = json.loads(text)
    entries = {entry["name"]: entry for entry in report["parameters"]}
    own_dtypes = defaultdict(set)
    for reading in uses.readings:
        own_dtypes[reading.held, reading.site.module, reading.kind].add(_NAMES[reading.dtype])
    attentions = {
        unit["path"]: FLOATS[unit["attention_compute"]]
        for unit in report["units"]
        if "attention_compute" in unit
    }
    result = Resolution({}, set(), set(), attentions, _find_math(report, uses))
    for held in uses.tensors:
        if held.tensor.dtype not in _NAMES:
            continue
        entry, dtype = entries[held.names[0]], _NAMES[held.tensor.dtype]
        for use in entry["uses"]:
            own = own_dtypes.get((held, use["module"], use["kind"]), {dtype})
            use["is_changed"] = bool(use["rules"]) and own != {use["compute"], use["output"]}
            use["is_set"] = use["is_changed"] or _is_set(use, entry)
            if use["is_set"] and (use["kind"], use["output"]) == ("weight", "fp32"):
                # Even in an fp32 model, such a product must stay out of autocast.
                result.changed.add(held)
                result.widening |= {use["module"]} if own != {"fp32"} else set()
        result.decisions[held] = _decide(held, entry)
        is_cast = {entry["storage"], entry["gather"]} != {dtype} or entry["reduce"] != "fp32"
        if is_cast or any(use["is_changed"] for use in entry["uses"]):
            result.changed.add(held)
    return result

"""Follows a kernel's SASS, for what a simulator of PTX cannot see."""

import re

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@\S+\s+)?(\S+)\s*(.*?)\s*;")
_WIDTHS = {4: r"\.128|^LDSM.*\.4$", 2: r"\.64|WIDE|^CS2R$|^LDSM.*\.2$"}
# No loop keeps more than a few in flight; the bound makes the search finite.
_MOST_IN_FLIGHT = 6


def _written(name, operands):
    """The registers that an instruction writes. Some name a predicate first."""
    destination = re.match(
        r"(?:P\w+, )?R(\d+)" if name[:4] in ("LOP3", "SHFL") else r"R(\d+)", operands
    )
    if not destination:
        return set()
    width = next((width for width, pattern in _WIDTHS.items() if re.search(pattern, name)), 1)
    return set(range(int(destination[1]), int(destination[1]) + width))


def find_early_writes(code):
    """The addresses that, on some path, write an A register of an HGMMA that is still running."""
    instructions = _INSTRUCTION.findall(code)
    positions = {int(address, 16): i for i, (address, *_) in enumerate(instructions)}
    found, seen, paths = set(), set(), [(0, ())]
    while paths:
        i, running = state = paths.pop()
        if state in seen or i == len(instructions):
            continue
        seen.add(state)
        address, guard, name, operands = instructions[i]
        if name.startswith("HGMMA"):
            running = (*running, int(re.match(r"R\d+, R(\d+)", operands)[1]))[-_MOST_IN_FLIGHT:]
        elif name.startswith("WARPGROUP.DEPBAR"):
            left = int(operands.split(",")[1], 16)
            running = running[-left:] if left else ()
        elif _written(name, operands) & {first + j for first in running for j in range(4)}:
            found.add(address)

        if name.startswith("BRA"):
            paths.append((positions[int(re.findall(r"0x\w+", operands)[-1], 16)], running))
        always_leaves = name == "EXIT" or (name.startswith("BRA") and "," not in operands)
        if guard or not always_leaves:
            paths.append((i + 1, running))
    return sorted(found)

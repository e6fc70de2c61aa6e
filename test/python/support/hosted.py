"""Runs the host pipeline's output as a host would: through stock mlir-opt and mlir-runner.

It needs only NumPy, since lit's tests use it too.
"""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

EXAMPLES = Path(__file__).parents[3] / "docs/examples"
LLVM = Path(shutil.which("mlir-opt-22")).resolve().parents[1]
DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "i1": bool}
DTYPES |= {"i8": np.int8, "i32": np.int32, "i64": np.int64}
SHAPED = r"(tensor|memref)<((?:[?\d]+x)*)(\w+)>"


def pipe(*line, text, status=0, **environment):
    done = subprocess.run(
        list(map(str, line)), input=text.encode(), capture_output=True, env=os.environ | environment
    )
    assert done.returncode == status, done.stderr.decode()[:3000]
    return done


@dataclass
class Argument:
    type: str
    shape: list
    attributes: dict

    @property
    def element(self):
        return re.fullmatch(SHAPED, self.type)[3]


def parse(text):
    found = []
    for whole, _, shape, _, attributes in re.findall(rf"({SHAPED}|index)(?: {{(.*?)}})?", text):
        extents = [None if extent == "?" else int(extent) for extent in shape.split("x")[:-1]]
        named = re.findall(r'diecast\.(\w+)(?: = "?([^",]*?)(?:"| : i64))?', attributes)
        found.append(Argument(whole, extents, dict(named)))
    return found


def memref_of(argument):
    return argument.type.replace("tensor", "memref")


def define(index, argument, value):
    """A global, and ops that copy it to where the host's allocator puts memrefs."""
    value = np.asarray(value, order="C").view(DTYPES[argument.element])
    assert all(a in (None, b) for a, b in zip(argument.shape, value.shape, strict=True)), argument
    static = f"memref<{''.join(f'{n}x' for n in value.shape)}{argument.element}>"
    data = f'"0x{value.tobytes().hex()}"' if value.size else ""
    if value.dtype == bool:
        data = str(value.tolist()).lower()
    ops = f"""
      %g{index} = memref.get_global @given{index} : {static}
      %m{index} = memref.alloc() {{alignment = 128}} : {static}
      memref.copy %g{index}, %m{index} : {static} to {static}
      %b{index} = memref.cast %m{index} : {static} to {memref_of(argument)}"""
    if argument.type.startswith("tensor"):
        ops += f"""
      %a{index} = bufferization.to_tensor %b{index} restrict : {memref_of(argument)}
          to {argument.type}"""
    else:
        ops = ops.replace(f"%b{index}", f"%a{index}")
    return f'memref.global "private" constant @given{index} : {static} = dense<{data}>', ops


def emit(index, result, shape):
    """Ops that write a result's bytes to standard output."""
    ops, buffer = "", f"%r#{index}"
    if result.type.startswith("tensor"):
        ops = f"%o{index} = bufferization.to_buffer {buffer} : {result.type} to {memref_of(result)}"
        buffer = f"%o{index}"
    size = int(np.prod(shape)) * np.dtype(DTYPES[result.element]).itemsize
    return f"""{ops}
      %p{index} = memref.extract_aligned_pointer_as_index {buffer} : {memref_of(result)} -> index
      %n{index} = arith.constant {size} : index
      func.call @write(%stdout, %p{index}, %n{index}) : (i32, index, index) -> index"""


@dataclass
class Hosted:
    """`text` is what diecast-opt printed for `target`."""

    text: str
    target: str
    runtime: Path

    @staticmethod
    def lower(source, target="cpu", *options, before=(), program="diecast-opt"):
        """With `before`, those passes run first, and `options` are the lowering's."""
        name = "lower-to-host" if before else "host-pipeline"
        last = f"--diecast-{name}=target={target} {' '.join(options)}"
        program = Path(shutil.which(program))
        text = pipe(program, source, *before, last, text="").stdout.decode()
        assert not re.search(r"[ !#]diecast\.\w+(?![\w]* =|\w*[,}])", text), text[:2000]
        return Hosted(text, target, program.parents[1] / "lib/libDiecastHostRuntime.so")

    def get_signature(self):
        found = re.search(r"func\.func @(\w+)\((.*?)\) -> (.*) {$", self.text, re.MULTILINE)
        return found[1], parse(found[2]), parse(found[3])

    def bind(self, inputs, planes, rank=0):
        """`planes` has each whole parameter as (codes, scales), or a buffer as an array."""
        inputs, taken, values = list(inputs), {}, []
        for argument in self.get_signature()[1]:
            named = argument.attributes
            role = next((key for key in ("data", "scales") if key in named), None)
            if role:
                whole = planes[named[role]][role == "scales"]
                if list(whole.shape) != argument.shape:
                    rows = argument.shape[0]
                    first = taken.get((role, named[role]), 0) if "shard" in named else rank * rows
                    taken[role, named[role]] = first + rows
                    whole = whole[first : first + rows]
                    whole = np.resize(whole, argument.shape) if len(whole) < rows else whole
                values.append(whole)
            elif "rank" in named:
                values.append(rank)
            else:
                name = named.get("buffer", named.get("param"))
                values.append(planes[name] if name else inputs.pop(0))
        assert not inputs
        return values

    def with_main(self, values, shapes):
        name, arguments, results = self.get_signature()
        symbols, body = ["func.func private @write(i32, index, index) -> index"], []
        for index, (argument, value) in enumerate(zip(arguments, values, strict=True)):
            if argument.type == "index":
                body.append(f"%a{index} = arith.constant {value} : index")
                continue
            symbol, ops = define(index, argument, value)
            symbols.append(symbol)
            body.append(ops)
        operands = ", ".join(f"%a{index}" for index in range(len(arguments)))
        given, returned = (", ".join(each.type for each in side) for side in (arguments, results))
        body.append(
            f"%r:{len(results)} = func.call @{name}({operands}) : ({given}) -> ({returned})"
        )
        body.append("%stdout = arith.constant 1 : i32")
        body += [emit(i, *pair) for i, pair in enumerate(zip(results, shapes, strict=True))]
        main = "\n".join([*symbols, "func.func @main() {", *body, "return }"])
        end = self.text.index("\n}\n")
        return f"{self.text[:end]}\n{main}{self.text[end:]}"

    def to_llvm(self, text=None):
        passes = EXAMPLES / ("cpu-to-llvm.txt" if self.target == "cpu" else "gpu-to-llvm.txt")
        return pipe("mlir-opt-22", f"@{passes}", text=text or self.text).stdout.decode()

    def execute(self, values, shapes, status=0):
        libraries = [self.runtime, LLVM / "lib/libmlir_c_runner_utils.so"]
        # Upstream's assertions print their message, and abort without flushing it.
        line = ["stdbuf", "-oL", LLVM / "bin/mlir-runner", "-entry-point-result=void"]
        line += [f"--shared-libs={library}" for library in libraries]
        simulated = {} if self.target == "cpu" else {"DIECAST_SIMULATE": self.target}
        text = self.to_llvm(self.with_main(values, shapes))
        return pipe(*line, text=text, status=status, **simulated)

    def run(self, inputs, planes, *shapes, rank=0):
        """`shapes` are those of the results."""
        data = self.execute(self.bind(inputs, planes, rank), shapes).stdout
        outputs = []
        for result, shape in zip(self.get_signature()[2], shapes, strict=True):
            output = np.frombuffer(data, DTYPES[result.element], int(np.prod(shape)))
            outputs.append(output.reshape(shape))
            data = data[output.nbytes :]
        assert not data
        return outputs

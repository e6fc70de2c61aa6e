"""Compiles the PyTorch models of the kit ahead, into folders that `diecast.load` opens."""

from collections.abc import Callable
from pathlib import Path

from gpu_kit.pytorch import attention, experts, generation, mlp, ops, training
from gpu_kit.pytorch.bench import Export

from diecast._compiler import policy_options, run_compiler
from diecast.compiled.folder import write_folder
from diecast.compiled.saving import describe_module
from diecast.exporter.api import export_model
from diecast.exporter.interface import find_interface
from diecast.inplace.gpus import compile_op

_EXPORTS: dict[str, Callable[[bool], Export]] = {
    "llama": generation.export_llama,
    "prompt-attention": attention.export_prompt_attention,
    "token-attention": attention.export_token_attention,
    "mlp": mlp.export_mlp,
    "experts": experts.export_experts,
    "trainee": training.export_trainee,
}


class Module:
    """Is exported once for all targets. `diecast.compile` would need its weights, and a GPU."""

    def __init__(self, name: str, folder: Path) -> None:
        spec = _EXPORTS[name.removesuffix("-small")](name.endswith("-small"))
        call = (spec.model, spec.args, spec.kwargs)
        result = export_model(*call, spec.dynamic, folder, spec.train)
        # No model here has tied weights, so each key sets the weight of its own name.
        keys = {key: (key, [*x.shape]) for key, x in spec.model.state_dict().items()}
        self._module = describe_module(find_interface(*call, result), keys)
        self._folder, self._policy = folder, policy_options(spec.policy, folder)

    def compile(self, destination: Path, target: str, *options: str) -> None:
        line = ["compile", "model.mlir", *self._policy, f"--target={target}", *options]
        for warning in run_compiler(self._folder, [*line, "-o", target]):
            print(f"{destination.name}: {warning}")
        artifact = {file.name: file.read_bytes() for file in (self._folder / target).iterdir()}
        write_folder(destination, self._module, artifact, write_weights=None)


class Ops:
    """The kernels that `diecast.apply` would compile when it first needs them."""

    def __init__(self, name: str, _: Path) -> None:
        self._specs = ops.list_specs(name.endswith("-small"))

    def compile(self, destination: Path, target: str, *options: str) -> None:
        for spec in self._specs:
            (destination / spec.kind.name).mkdir(parents=True)
            compile_op(spec, destination / spec.kind.name, target, *options)
        (destination / "target").write_text(target)


def prepare(name: str, folder: Path) -> Module | Ops:
    return (Ops if name.removesuffix("-small") == "ops" else Module)(name, folder)

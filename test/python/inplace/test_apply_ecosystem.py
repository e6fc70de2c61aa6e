"""An applied model under PyTorch's less common layers, and the tools that save, load or move it."""

import copy
import pickle

import accelerate
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers
from diffusers.models.attention_processor import Attention
from torch import nn
from torch.testing import assert_close

import diecast
from decided import FP8, rounded

pytestmark = pytest.mark.filterwarnings("ignore:.*narrow-gather")


def apply(model, *rules, **options):
    return diecast.apply(model, {"version": 1, "rules": [*rules]}, **options)


def with_rounded_matrices(model):
    model = copy.deepcopy(model)
    for parameter in (each for each in model.parameters() if each.dim() == 2):
        parameter.data = rounded(parameter)
    return model


def build_layers():
    return nn.Sequential(nn.Linear(16, 8), nn.Linear(8, 4))


def misalign(tensor):
    """As safetensors maps a file whose header has an odd length."""
    memory = torch.frombuffer(bytearray(tensor.nbytes + 1), dtype=tensor.dtype, offset=1)
    return memory.view(tensor.shape).copy_(tensor.detach())


@pytest.mark.parametrize("way", ["own", "weights", "loaded", "assigned"])
def test_weights_may_begin_at_any_byte(way):
    source, model, x = build_layers(), build_layers(), torch.randn(3, 16)
    state = {name: misalign(tensor) for name, tensor in source.state_dict().items()}
    if way == "own":
        model.load_state_dict(state, assign=True)
    apply(model, {"kind": "weight", "storage": FP8}, weights=state if way == "weights" else None)
    if way in ("loaded", "assigned"):
        model.load_state_dict(state, assign=way == "assigned")
    assert_close(model(x), with_rounded_matrices(source)(x))


LAYERS = {
    "LSTM": lambda: nn.LSTM(16, 8, 2, bidirectional=True),
    "GRU": lambda: nn.GRU(16, 8),
    "RNN": lambda: nn.RNN(16, 8),
    "LSTMCell": lambda: nn.LSTMCell(16, 8),
    "GRUCell": lambda: nn.GRUCell(16, 8),
    "EmbeddingBag": lambda: nn.EmbeddingBag(5, 16),
    "Embedding with max_norm": lambda: nn.Embedding(5, 16, max_norm=99.0),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_read_the_gathered_weights(name):
    model, is_table = LAYERS[name](), "Embedding" in name
    x = torch.randint(5, (3, 2)) if is_table else torch.randn(3, 16)
    reference = with_rounded_matrices(model)
    apply(model, {"kind": "embedding" if is_table else "weight", "gather": FP8})

    def run(layer):
        with torch.enable_grad():
            result = layer(x)[0]
            return result, torch.autograd.grad(result.sin().sum(), [*layer.parameters()])

    assert_close(run(model), run(reference))


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_max_norm_is_written_to_the_master(layer):
    reference, ids = layer(5, 16, max_norm=1.0), torch.tensor([[1, 3]])
    model = apply(copy.deepcopy(reference), {"kind": "embedding", "gather": FP8})
    model(ids), reference(ids)
    assert_close(model.weight.decode(), reference.weight)


def test_an_fp32_lstm_in_a_bf16_model():
    model, x = nn.LSTM(16, 8).bfloat16(), torch.randn(3, 16).bfloat16()
    expected = copy.deepcopy(model).float()(x.float())
    assert_close(apply(model, {"kind": "weight", "compute": "fp32"})(x), expected)


def test_a_padded_encoder_whose_first_layer_is_skipped():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 3, 16)
    is_padding = torch.tensor([[False, False, True], [False, False, False]])
    expected = with_rounded_matrices(model.layers[1])(
        model.layers[0](x, src_key_padding_mask=is_padding), src_key_padding_mask=is_padding
    )
    apply(model, {"module": "layers.1", "kind": "weight", "storage": FP8})
    with torch.no_grad():
        assert_close(model(x, src_key_padding_mask=is_padding)[~is_padding], expected[~is_padding])


def test_pickle():
    model, x = apply(build_layers(), {"kind": "weight", "storage": FP8}), torch.randn(3, 16)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded[0].weight.planes[0].dtype == torch.float8_e4m3fn
    assert loaded(x).equal(model(x))


def test_save_model_keeps_one_of_two_tied_weights(tmp_path):
    model = nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(3)))
    model[1].weight = model[0].weight
    expected = {f"{i}.weight": rounded(model[i].weight) for i in (0, 2)}
    safetensors.torch.save_model(apply(model, {"kind": "weight", "storage": FP8}), tmp_path / "w")
    assert_close(safetensors.torch.load_file(tmp_path / "w"), expected)


def test_offloading(tmp_path):
    model, x = build_layers(), torch.randn(3, 16)
    expected = with_rounded_matrices(model)(x)
    apply(model, {"kind": "weight", "storage": FP8})
    offloaded = accelerate.cpu_offload(copy.deepcopy(model), "cpu")
    for _ in range(2):
        assert_close(offloaded(x), expected)
    with pytest.raises(diecast.RunError, match="not to disk"):
        accelerate.disk_offload(model, tmp_path, "cpu")(x)


def test_masters_in_a_bf16_model_warn_once_they_train():
    model = diecast.apply(build_layers().bfloat16(), "bf16-training")
    with torch.enable_grad():
        loss = model(torch.randn(3, 16).bfloat16()).sum()
    with pytest.warns(diecast.DiecastWarning, match="load the model in fp32"):
        loss.backward()


def test_compiled_training_whose_loop_runs_eagerly():
    def step(model, x):
        for layer in model:
            x = F.linear(x, layer.weight[:], layer.bias)
            torch._dynamo.graph_break()
        return x, torch.autograd.grad(x.sum(), [*model.parameters()])

    model, x = apply(build_layers(), {"kind": "weight", "gather": FP8}), torch.randn(3, 16)
    compiled = torch.compile(step, backend="aot_eager")
    for source in build_layers(), build_layers():
        model.load_state_dict(source.state_dict())
        with torch.enable_grad():
            assert_close(compiled(model, x), step(with_rounded_matrices(source), x))


@pytest.mark.parametrize(("dtype", "compute"), [(torch.float32, "bf16"), (torch.bfloat16, "fp32")])
def test_multihead_attention_compiles_whole(dtype, compute):
    model, x = nn.TransformerEncoderLayer(16, 2, 32, 0.0).to(dtype), torch.randn(3, 2, 16).to(dtype)
    apply(model, {"kind": "weight", "compute": compute})
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))


def test_longformers_padding_has_finite_gradients():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 9}
    config = transformers.LongformerConfig(**sizes, num_attention_heads=2, attention_window=4)
    model = diecast.apply(transformers.LongformerForMaskedLM(config), "bf16-training")
    with torch.enable_grad():
        model(torch.tensor([[3, 4, 5, 6, 7]])).logits.square().sum().backward()
    assert model.longformer.encoder.layer[0].attention.self.query.weight.grad.isfinite().all()


def test_a_diffusers_attention_compiles_whole():
    model, x = Attention(16, heads=2, dim_head=8), torch.randn(1, 3, 16)
    model = copy.deepcopy(diecast.apply(model, "fp8-inference"))
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), model(x))


@pytest.mark.parametrize("copies", [False, True])
def test_a_move_keeps_hooks_and_attributes(copies):
    model, seen = apply(build_layers(), {"kind": "weight", "gather": FP8}), []
    model = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    weight = model[0].weight
    weight.no_decay = True
    weight.register_hook(lambda _: seen.append("gradient"))
    weight.register_post_accumulate_grad_hook(lambda _: seen.append("accumulated"))
    model._apply(lambda tensor: tensor.to("cpu", copy=copies))
    with torch.enable_grad():
        # DistributedDataParallel holds on to the same nodes as a pending backward pass.
        loss = model(torch.randn(3, 16)).sum()
        model.to("cpu")
        loss.backward()
    assert model[0].weight is weight
    assert weight.no_decay
    assert seen == ["gradient", "accumulated"]


def test_a_refused_dtype_changes_no_parameter():
    model = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 8))
    with pytest.raises(diecast.RunError, match="convert the model before"):
        apply(model, {"kind": "weight", "storage": FP8}).half()
    assert {each.dtype for each in model.parameters()} == {torch.float32}

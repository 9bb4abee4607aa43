"""Plain PyTorch on the GPU against the CPU. test_operators.py runs this, since importing torch takes seconds.

On the simulator this checks the twins; on a real GPU, that they have its kernels' contracts. It prints each
check's failure, or null, as JSON.
"""

import copy
import itertools
import json
import os
import traceback
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
# Relative errors: some tens of roundings in fp32, and a few in 16 bits.
BOUNDS = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
ATTENTIONS = [
    (SDPBackend.FLASH_ATTENTION, torch.bfloat16),
    (SDPBackend.CUDNN_ATTENTION, torch.bfloat16),
    (SDPBackend.EFFICIENT_ATTENTION, torch.float32),
]


def assert_near(got, want, dtype=torch.float32):
    for index, (one, other) in enumerate(zip(got, want, strict=True)):
        error = (one.cpu().float() - other.cpu().float()).norm() / other.cpu().float().norm()
        assert one.shape == other.shape and error < BOUNDS[dtype], f"tensor {index} in {dtype}: {error}"


def with_gradients(function, inputs, weights=()):
    """The outputs, and the gradients of a fixed random sum of them."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = function(*inputs)
    outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    draws = torch.Generator().manual_seed(1)
    given = [torch.randn(output.shape, generator=draws).to(output) for output in outputs]
    return outputs + list(torch.autograd.grad(outputs, [*inputs, *weights], given))


def compare_layer(
    layer, inputs, dtype=torch.float32, weights_dtype=None, call=lambda layer, *inputs: layer(*inputs)
):
    results = []
    on_gpu = copy.deepcopy(layer).to("cuda", weights_dtype or dtype)
    for each, tensors in ((on_gpu, [tensor.to("cuda", dtype) for tensor in inputs]), (layer, inputs)):
        found = with_gradients(lambda *tensors, each=each: call(each, *tensors), tensors, each.parameters())
        results.append(found + [buffer for buffer in each.buffers() if buffer.is_floating_point()])
    assert_near(*results, dtype)


def check_fused_cells():
    for dtype, bias in itertools.product(BOUNDS, (True, False)):
        x, h, c = torch.randn(3, 5), torch.randn(3, 8), torch.randn(3, 8)
        compare_layer(nn.GRUCell(5, 8, bias), [x, h], dtype)
        compare_layer(nn.LSTMCell(5, 8, bias), [x, h, c], dtype, call=lambda cell, x, h, c: cell(x, (h, c)))


def check_the_lstm_cells_workspace_holds_the_activated_gates():
    gates, cell = torch.randn(3, 32), torch.randn(3, 8)
    workspace = aten._thnn_fused_lstm_cell(gates.cuda(), torch.zeros(3, 32).cuda(), cell.cuda())[2]
    i, f, g, o = gates.chunk(4, 1)
    assert_near([workspace], [torch.cat([i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()], 1)])


def check_recurrences():
    def run(layer, x, packed):
        output, states = layer(pack_padded_sequence(x, [6, 4, 1], layer.batch_first) if packed else x)
        return [output.data if packed else output, *(states if isinstance(states, tuple) else [states])]

    for kind, dtype, packed in itertools.product((nn.LSTM, nn.GRU), BOUNDS, (False, True)):
        layer = kind(5, 8, num_layers=2, bidirectional=packed, batch_first=kind is nn.GRU)
        x = torch.randn(3, 6, 5) if layer.batch_first else torch.randn(6, 3, 5)
        compare_layer(layer, [x], dtype, call=lambda layer, x, packed=packed: run(layer, x, packed))


def check_a_recurrences_dropout_follows_the_seed():
    layer, x = nn.LSTM(5, 8, num_layers=2, dropout=0.5).cuda(), torch.randn(6, 3, 5).cuda()
    torch.cuda.manual_seed(1)
    first, second = layer(x)[0], layer(x)[0]
    torch.cuda.manual_seed(1)
    assert torch.equal(layer(x)[0], first) and not torch.equal(first, second)


def check_normalisations():
    for dtype in BOUNDS:
        x = torch.randn(4, 6, 5, 8)
        compare_layer(nn.BatchNorm2d(6), [x], dtype, weights_dtype=torch.float32)
        for layer in (nn.BatchNorm2d(6), nn.GroupNorm(3, 6), nn.LayerNorm(8), nn.RMSNorm(8, 1e-5)):
            compare_layer(layer, [x], dtype)


def check_products_into_fp32():
    a, b, c = (torch.randn(2, 8, 8).bfloat16() for _ in range(3))
    x, y, z = a.cuda(), b.cuda(), c.cuda().float()
    got = [torch.mm(x[0], y[0], torch.float32), torch.bmm(x, y, torch.float32)]
    got.append(torch.addmm(z[0], x[0], y[0], torch.float32, beta=2, alpha=3))
    aten.addmm.dtype_out(z[1], x[1], y[1], torch.float32, out=z[1])
    want = a.float() @ b.float()
    assert_near([*got, z[1]], [want[0], want, 2 * c[0].float() + 3 * want[0], c[1].float() + want[1]])


def check_results_whose_size_depends_on_values():
    def sized(x):
        whole = (x.abs() * 3).long().flatten()
        return [
            x[x > 0],
            x.nonzero(),
            whole.unique(),
            whole.bincount(),
            x.histc(4),
            x.flatten().repeat_interleave(whole),
        ]

    x = torch.randn(5, 7).relu()
    assert_near(sized(x.cuda()), sized(x))


def check_operators_that_scripts_commonly_use():
    """Many of them sort, or read a kernel's result back, which the simulator must not trip over."""
    few, many = torch.randint(16, (16,)), torch.randint(16, (4000,))
    functions = {
        "sort": lambda x: x.flatten().repeat(20).sort(stable=True)[0],
        "topk": lambda x: x.topk(3)[0],
        "median": lambda x: x.median(),
        "cumsum": lambda x: x.cumsum(1) + x.flatten().cumsum(0)[-1],
        "prod": lambda x: x.prod(1) + x.cumprod(0)[2],
        "index": lambda x: x[many.to(x.device)],
        "mask": lambda x: x.masked_select(x > 0).sum() + x.masked_scatter(x > 0, x * 2),
        "index_add": lambda x: x.index_add(0, few.to(x.device), x),
        "embedding": lambda x: F.embedding(many.to(x.device), x),
        "embedding_bag": lambda x: F.embedding_bag(many.view(40, 100).to(x.device), x),
        "cross_entropy": lambda x: F.cross_entropy(x, few.to(x.device), label_smoothing=0.1),
        "one_hot": lambda x: x * F.one_hot(few.to(x.device), 16),
        "stft": lambda x: torch.stft(x.flatten(), 32, window=x[:2].flatten(), return_complex=True).abs(),
        "interpolate": lambda x: F.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
        "pool": lambda x: F.adaptive_avg_pool2d(F.max_pool2d(x[None], 3, 2), 2),
        "depthwise": lambda x: F.conv2d(x.view(1, 4, 8, 8), x[:4, :9].reshape(4, 1, 3, 3), groups=4),
        "transposed": lambda x: F.conv_transpose1d(x[None], x.view(16, 4, 4), stride=2),
        "weight_norm": lambda x: torch._weight_norm(x, x[:, :1].contiguous()),
        "double": lambda x: x.double() @ x.double() @ x[0].double(),
    }
    x = torch.randn(16, 16)
    for name, function in functions.items():
        try:
            assert_near(with_gradients(function, [x.cuda()]), with_gradients(function, [x]))
        except Exception as error:
            raise AssertionError(name) from error


def check_optimisers_under_a_gradient_scaler():
    start, batch = nn.Linear(8, 8), torch.randn(4, 8)
    for keywords in ({"foreach": True}, {"fused": True}):
        trained = []
        for device in ("cuda", "cpu"):
            layer, scaler = copy.deepcopy(start).to(device), torch.amp.GradScaler(device)
            optimiser = torch.optim.AdamW(layer.parameters(), 0.1, **keywords)
            for factor in (1, torch.inf, 1):
                optimiser.zero_grad()
                scaler.scale(layer(batch.to(device)).square().mean() * factor).backward()
                scaler.unscale_(optimiser)
                nn.utils.clip_grad_norm_(layer.parameters(), 0.1)
                scaler.step(optimiser)
                scaler.update()
            trained.append([*layer.parameters(), torch.tensor(scaler.get_scale())])
        assert_near(*trained)


def check_attention():
    for (backend, dtype), causal, heads in itertools.product(ATTENTIONS, (False, True), (4, 2)):
        if heads != 4 and backend == SDPBackend.EFFICIENT_ATTENTION:
            continue  # it has no grouped queries

        def attend(*tensors, causal=causal, heads=heads):
            return F.scaled_dot_product_attention(*tensors, is_causal=causal, enable_gqa=heads != 4)

        inputs = [torch.randn(2, count, 40, 64) for count in (4, heads, heads)]
        want = with_gradients(attend, inputs)
        with sdpa_kernel(backend):
            assert_near(with_gradients(attend, [x.to("cuda", dtype) for x in inputs]), want, dtype)


def check_attention_with_a_learnt_bias():
    inputs = [*torch.randn(3, 2, 4, 40, 64), torch.randn(1, 4, 40, 40)]
    want = with_gradients(F.scaled_dot_product_attention, inputs)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert_near(with_gradients(F.scaled_dot_product_attention, [x.cuda() for x in inputs]), want)


def check_attentions_dropout_is_the_same_both_ways():
    """Where the values are the identity, the output shows which weights were dropped."""
    for backend, dtype in ATTENTIONS:
        inputs = [*torch.randn(2, 2, 2, 64, 64) / 2, torch.eye(64).repeat(2, 2, 1, 1)]
        on_gpu = [x.to("cuda", dtype) for x in inputs]

        def attend(*tensors):
            return F.scaled_dot_product_attention(*tensors, dropout_p=0.25)

        state = torch.cuda.get_rng_state()
        with sdpa_kernel(backend):
            got, other = with_gradients(attend, on_gpu), attend(*on_gpu)
            torch.cuda.set_rng_state(state)
            assert torch.equal(with_gradients(attend, on_gpu)[0], got[0]) and not torch.equal(other, got[0])
        kept = (got[0] != 0).cpu().float()
        assert abs(kept.mean() - 0.75) < 0.02
        want = with_gradients(
            lambda q, k, v, kept=kept: ((q @ k.mT / 8).softmax(-1) * kept / 0.75) @ v, inputs
        )
        assert_near(got, want, dtype)


def check_random_operators_follow_the_cuda_generator():
    x = torch.full((1000,), 0.5, device="cuda")
    draws = [
        lambda: torch.rand_like(x),
        lambda: torch.randn(1000, device="cuda"),
        lambda: torch.randint(9, (1000,), device="cuda"),
        lambda: torch.randperm(1000, device="cuda"),
        lambda: torch.bernoulli(x),
        lambda: torch.multinomial(x, 20),
        lambda: torch.normal(x, x),
        lambda: x.clone().exponential_(),
        lambda: F.dropout(x, 0.3),
        lambda: F.dropout1d(x.view(100, 10), 0.3),
        lambda: aten._fused_dropout(x, 0.7)[0],
    ]
    on_cpu = torch.get_rng_state()
    for index, draw in enumerate(draws):
        state = torch.cuda.get_rng_state()
        first, second = draw(), draw()
        torch.cuda.set_rng_state(state)
        assert (
            torch.equal(draw(), first) and torch.equal(draw(), second) and not torch.equal(first, second)
        ), index
    state, own = torch.cuda.get_rng_state(), torch.Generator("cuda")
    one, same, other = (torch.rand(9, device="cuda", generator=own.manual_seed(seed)) for seed in (1, 1, 2))
    assert torch.equal(one, same) and not torch.equal(one, other)
    assert torch.equal(torch.cuda.get_rng_state(), state) and torch.equal(torch.get_rng_state(), on_cpu)


def check_dropouts_gradient():
    x = torch.ones(10000, device="cuda", requires_grad=True)
    for dropped in (F.dropout(x, 0.2), aten._fused_dropout(x, 0.8)[0]):
        assert dropped.unique().tolist() == [0, 1.25] and abs(dropped.mean() - 1) < 0.03
        assert torch.equal(torch.autograd.grad(dropped.sum(), x)[0], dropped)


def check_other_threads_and_streams():
    def on_a_side_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            compare_layer(nn.Linear(4, 3), [torch.randn(2, 4)])

    with ThreadPoolExecutor() as pool:
        pool.submit(on_a_side_stream).result()


def check_a_dispatch_mode_sees_values():
    class Sums(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            result = operator(*arguments, **keywords or {})
            if operator is aten.mm.default:
                sums.append(result.sum().item())
            return result

    sums, x = [], torch.ones(2, 2, device="cuda", requires_grad=True)
    with Sums():
        (x @ x).sum().backward()
    assert sums == [8, 8, 8]


def check_a_transformer_trains_under_autocast():
    layer = nn.TransformerEncoderLayer(128, 2, 64, dropout=0, activation="gelu", batch_first=True)

    def run(layer, x):
        with torch.autocast("cuda", torch.bfloat16):
            return layer(x)

    compare_layer(layer, [torch.randn(2, 16, 128)], torch.bfloat16, weights_dtype=torch.float32, call=run)


def failure_of(check):
    torch.manual_seed(0)
    try:
        check()
    except Exception:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    torch.backends.cudnn.allow_tf32 = False
    checks = {name: check for name, check in globals().items() if name.startswith("check_")}
    print(json.dumps({name: failure_of(check) for name, check in checks.items()}), flush=True)
    # Autograd's GPU thread may still be freeing the last graph, and aborts if Python then shuts down.
    os._exit(0)

"""torch_npu's own operators, each against torch's or against its formula written out."""

import itertools

import pytest
import torch
import torch_npu
from torch.nn.functional import scaled_dot_product_attention, silu
from torch.testing import assert_close


def npu(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="npu")


def int8(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8, device="npu")


def attention(q, k, v, offset=None):
    """Of one sequence, with tokens first. A token sees the keys up to its own position plus `offset`."""
    seen = None if offset is None else torch.ones(len(q), len(k)).tril(offset).bool().npu()
    heads_first = (each.transpose(0, 1) for each in (q, k, v))
    return scaled_dot_product_attention(*heads_first, attn_mask=seen, scale=0.3, enable_gqa=True).transpose(0, 1)


CAUSAL = torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu()


def test_torch_npu_operators():
    x, gamma = torch.randn(3, 8), torch.randn(8)
    normed, _ = torch_npu.npu_rms_norm(x.npu(), gamma.npu(), 1e-3)
    torch.testing.assert_close(normed.cpu(), torch.nn.functional.rms_norm(x, [8], gamma, 1e-3))


@pytest.mark.parametrize(
    ("forward", "backward"),
    [(torch_npu.npu_swiglu, torch_npu.npu_swiglu_backward), (torch.nn.functional.gelu, torch_npu.npu_gelu_backward)],
)
def test_backward_operators_agree_with_autograd(forward, backward):
    x = torch.randn(3, 8, requires_grad=True)
    y = forward(x)
    grad = torch.randn_like(y)
    torch.testing.assert_close(backward(grad.npu(), x.detach().npu()).cpu(), torch.autograd.grad(y, x, grad)[0])


def test_tokens_go_to_their_experts_and_back():
    tokens, experts = torch.tensor([[1.0], [10.0]]).npu(), torch.tensor([[2, 0], [1, 0]]).npu()
    copies, places = torch_npu.npu_moe_token_permute(tokens, experts)
    assert (copies.flatten().tolist(), places.tolist()) == ([1, 10, 10, 1], [3, 0, 2, 1])
    weights = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).npu()
    assert torch_npu.npu_moe_token_unpermute(copies, places, weights).tolist() == [[3], [70]]


@pytest.mark.parametrize("namespace", [lambda: torch_npu, lambda: torch.ops.npu])
def test_a_torch_npu_operator_that_is_lacking_is_named(namespace):
    with pytest.raises(RuntimeError, match=r"does not model `.*npu_ffn`"):
        namespace().npu_ffn(torch.ones(1).npu())


@pytest.mark.parametrize("layout", ["BNSD", "BSND", "BSH"])
def test_fused_attention_with_shared_heads_and_a_mask(layout):
    q, k, v = (torch.randn(2, heads, 5, 8) for heads in (4, 2, 2))
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3, enable_gqa=True)

    def laid_out(x):
        return (x if layout == "BNSD" else x.transpose(1, 2).flatten(2 if layout == "BSH" else 3)).npu()

    mask = torch.ones(5, 5).triu(1).bool().npu()
    result = torch_npu.npu_fusion_attention(*map(laid_out, (q, k, v)), 4, layout, atten_mask=mask, scale=0.3, pse=None)
    torch.testing.assert_close(result[0], laid_out(expected))
    with pytest.raises(RuntimeError, match="npu_fusion_attention with this keep_prob"):
        torch_npu.npu_fusion_attention(*map(laid_out, (q, k, v)), 4, layout, keep_prob=0.9)


def test_long_attention_is_worked_out_in_parts():
    q, k, v = torch.randn(3, 1, 3, 1500, 8)
    mask = torch.ones(1500, 1500).triu(1).bool().npu()
    result = torch_npu.npu_fusion_attention(q.npu(), k.npu(), v.npu(), 3, "BNSD", atten_mask=mask, scale=0.3)[0]
    assert_close(result.cpu(), torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3))


@pytest.mark.parametrize(("mode", "turned"), [("half", [-3, -4, 1, 2]), ("interleave", [-2, 1, -4, 3])])
def test_a_quarter_turn_of_the_rotary_embedding(mode, turned):
    x = torch.arange(1.0, 5).npu()
    assert torch_npu.npu_rotary_mul(x, torch.zeros_like(x), torch.ones_like(x), rotary_mode=mode).tolist() == turned


def test_cross_entropy_gives_the_log_probabilities_too():
    x, target = torch.randn(3, 5).npu(), torch.tensor([4, 0, 2]).int().npu()
    loss, log_probabilities, _, _ = torch_npu.npu_cross_entropy_loss(x, target, reduction="none")
    torch.testing.assert_close(loss, x.logsumexp(1) - x[torch.arange(3), target.long()])
    torch.testing.assert_close(log_probabilities.exp(), x.softmax(1))


def test_sparse_attention_over_a_paged_cache():
    query, cache = torch.randn(1, 3, 8).npu(), torch.randn(2, 4, 1, 8).npu()
    listed, pages, one, seven = (torch.tensor(each).int().npu() for each in ([[[0, 5, 7, -1]]], [[1, 0]], [1], [7]))
    result, _, _ = torch_npu.npu_sparse_flash_attention(
        query,
        cache,
        cache,
        listed,
        0.5,
        block_table=pages,
        actual_seq_lengths_query=one,
        actual_seq_lengths_kv=seven,
        layout_query="TND",
        layout_kv="PA_BSND",
        sparse_mode=0,
    )
    seen = torch.cat([cache[1, 0], cache[0, 1]])
    torch.testing.assert_close(result, (query @ seen.T * 0.5).softmax(-1) @ seen)


@pytest.mark.parametrize(("mode", "offsets"), [(0, [None, None]), (2, [0, 0]), (3, [2, 1])])
def test_attention_over_packed_sequences(mode, offsets):
    q, k, v = torch.randn(5, 4, 8).npu(), *torch.randn(2, 8, 2, 8).npu()
    expected = torch.cat(list(map(attention, q.split([2, 3]), k.split(4), v.split(4), offsets)))
    shared = {"atten_mask": CAUSAL if mode else None, "scale": 0.3, "sparse_mode": mode, "input_layout": "TND"}
    trained = torch_npu.npu_fusion_attention(q, k, v, 4, actual_seq_qlen=[2, 5], actual_seq_kvlen=[4, 8], **shared)
    served = torch_npu.npu_fused_infer_attention_score(
        q, k, v, num_heads=4, num_key_value_heads=2, actual_seq_lengths=[2, 5], actual_seq_lengths_kv=[4, 8], **shared
    )
    assert_close([trained[0], served[0]], [expected] * 2)


@pytest.mark.parametrize("stored", [lambda cache: cache.flatten(2), lambda cache: cache.transpose(1, 2)])
def test_decoding_from_a_paged_cache(stored):
    q, (k, v) = torch.randn(2, 1, 4, 8).npu(), torch.randn(2, 3, 4, 2, 8).npu()
    pages = {"block_table": npu([[2, 0], [1, -1]]), "block_size": 4, "actual_seq_lengths_kv": [6, 3]}
    result, log_sums = torch_npu.npu_fused_infer_attention_score(
        q,
        stored(k),
        stored(v),
        num_heads=4,
        num_key_value_heads=2,
        scale=0.3,
        input_layout="BSND",
        softmax_lse_flag=True,
        **pages,
    )
    assert_close(result[0], attention(q[0], torch.cat([k[2], k[0, :2]]), torch.cat([v[2], v[0, :2]])))
    assert_close(result[1], attention(q[1], k[1, :3], v[1, :3]))
    assert_close(log_sums[1, 3, 0, 0], (k[1, :3, 1] @ q[1, 0, 3] * 0.3).logsumexp(0))


def test_what_is_scattered_into_a_cache_is_gathered_back():
    tokens, caches, found = (
        torch.randn(2, 4, 2, 4).npu(),
        torch.zeros(2, 3, 2, 2, 4).npu(),
        torch.zeros(2, 3, 2, 4).npu(),
    )
    slots = npu([4, 5, -1, 0])
    torch_npu.npu_scatter_pa_kv_cache(*tokens, *caches, slots, cache_mode="Norm")
    torch_npu.npu_gather_pa_kv_cache(*caches, npu([[1, 2, 0]]), npu([3]), *found, seq_offset=npu([2]))
    assert torch.equal(found, tokens[:, [0, 1, 3]])
    columns = torch.zeros(2, 3, 4, 2, 2).npu()
    torch_npu.npu_scatter_pa_kv_cache(*tokens, *columns, slots)
    assert torch.equal(columns[0, 2, :, 1].flatten(), tokens[0, 1].flatten())
    assert torch_npu.npu_scatter_nd_update_(torch.zeros(2, 2).npu(), npu([[1]]), npu([[3.0, 4]])).tolist() == [
        [0, 0],
        [3, 4],
    ]


def test_the_rotary_embedding_of_queries_and_keys_works_in_place():
    q, k = npu([[[1.0, 2]]]), npu([[[3.0, 4]]])
    torch_npu.npu_apply_rotary_pos_emb(q, k, torch.zeros_like(q), torch.ones_like(q), layout="TND")
    assert (q.tolist(), k.tolist()) == ([[[-2, 1]]], [[[-4, 3]]])


def test_quantising():
    values, scales = torch_npu.npu_dynamic_quant(npu([[254.0, -1.5], [0, 0]]), smooth_scales=npu([1.0, 2]))
    assert (values.tolist(), values.dtype, scales.tolist()) == ([[127, -2], [0, 0]], torch.int8, [2, 0])
    assert torch_npu.npu_quantize(npu([[6.0, 900]]), npu([2.0, 3]), npu([1, 1]), torch.qint8).tolist() == [[4, 127]]


@pytest.mark.parametrize(("bias", "expected"), [(10, (11 + 10) * 6), (10.0, 11 * 6 + 10)])
def test_an_integer_bias_comes_before_the_scales_and_a_float_one_after(bias, expected):
    x, weight = npu([[1, 2]], torch.int8), npu([[3], [4]], torch.int8)
    options = {"pertoken_scale": npu([3.0]), "bias": npu([bias]), "output_dtype": torch.bfloat16}
    assert torch_npu.npu_quant_matmul(x, weight, npu([2.0]), **options).item() == expected


def test_a_quantised_layer_of_experts():
    x, weight, scales, by_row = int8(5, 16), int8(3, 16, 8), torch.rand(3, 8).npu() / 999, torch.rand(5).npu()
    experts, groups = [0, 0, 2, 2, 2], {"split_item": 2, "group_type": 0}
    exact = torch.stack([x[row].int().cpu() @ weight[each].int().cpu() for row, each in enumerate(experts)]).npu()
    [sums] = torch_npu.npu_grouped_matmul([x], [weight], group_list=npu([2, 2, 5]), output_dtype=torch.int32, **groups)
    assert torch.equal(sums, exact)
    groups |= {"group_list": npu([2, 0, 3]), "group_list_type": 1, "output_dtype": torch.float16}
    [scaled] = torch_npu.npu_grouped_matmul([x], [weight], scale=[scales], per_token_scale=[by_row], **groups)
    wide = exact * scales[experts] * by_row[:, None]
    assert_close(scaled, wide.half())
    fused = torch_npu.npu_dequant_swiglu_quant(
        sums, weight_scale=scales, activation_scale=by_row, group_index=npu([2, 0, 3]), activate_left=True, quant_mode=1
    )
    assert_close(fused, torch_npu.npu_dynamic_quant(silu(wide[:, :4]) * wide[:, 4:]))


def test_a_grouped_product_of_lists():
    xs, weights, biases = (
        [torch.randn(*each).npu() for each in shapes] for shapes in ([(2, 3), (1, 4)], [(3, 5), (4, 2)], [(5,), (2,)])
    )
    expected = list(itertools.starmap(torch.addmm, zip(biases, xs, weights, strict=True)))
    assert_close(torch_npu.npu_grouped_matmul(xs, weights, bias=biases, group_type=-1), expected)


def test_gating_picks_the_likeliest_experts():
    x = npu([[1.0, 3, 4], [4, 2, 2]]).log()
    weights, experts, rows = torch_npu.npu_moe_gating_top_k_softmax(x, npu([False, True]), k=2)
    assert_close(weights, npu([[0.5, 0.375], [0.5, 0.25]]))
    assert (experts.tolist(), rows.tolist()) == ([[2, 1], [3, 3]], [[0, 2], [1, 3]])

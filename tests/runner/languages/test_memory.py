from npuq_runner.languages.tilelang import adapter

SOURCE = """
  pipe.InitBuffer(ascend_l0a, 65536);
  pipe.InitBuffer(ascend_l1, 524032);
  pipe.InitBuffer(ascend_ub, 196352);
  auto a = ascend_l1.GetWithOffset<half>(131072, 0);
  auto b = ascend_l1.GetWithOffset<bfloat16_t>(131072, 262144);
  auto row = ascend_ub.GetWithOffset<float>(256, 0);
  auto mask = ascend_ub.GetWithOffset<uint8_t>(32, 0);
"""


def test_the_adapters_buffers_may_fill_a_memory_or_share_a_place_in_it():
    assert adapter.memory_of(SOURCE) == {"l1": (512 * 1024, 512 * 1024), "ub": (1024, 192 * 1024)}

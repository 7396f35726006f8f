"""The simulator runs correct kernels, and catches each kind of mistake that it claims to."""

import math

import pytest
from runtime import buffer_of, kernel, probe

import simulator


def run(body, target="gfx942", blocks=1, threads=128, shared_bytes=512):
    arguments = ("run", simulator.device(target), blocks, threads, shared_bytes)
    return probe(*arguments, kernel=kernel(body), variables=simulator.environment(target))


def reverse(barrier):
    return (
        f"shared[thread] = thread; {barrier}; buffer[block * 128 + thread] = shared[127 - thread];"
    )


def test_a_barrier_orders_shared_memory():
    buffer = buffer_of(run(reverse("__builtin_amdgcn_s_barrier()"), blocks=2))
    assert buffer[:256] == 2 * list(range(127, -1, -1))


def test_a_missing_barrier_shows_in_either_direction():
    buffer = buffer_of(run(reverse(""), blocks=2))
    assert math.isnan(buffer[0])
    assert math.isnan(buffer[255])


@pytest.mark.parametrize(("target", "lanes"), [("gfx942", 64), ("gfx1201", 32)])
def test_a_shuffle_stays_in_its_wave(target, lanes):
    body = "buffer[thread] = __builtin_amdgcn_ds_bpermute(4 * (thread + 1), thread);"
    expected = [t // lanes * lanes + (t + 1) % lanes for t in range(128)]
    assert buffer_of(run(body, target))[:128] == expected


def test_an_asynchronous_copy_lands_at_its_wait():
    body = """
      using namespace hipdnn::gpu::ptx;
      if (thread == 0) {
        buffer[0] = 7;
        cp_async(shared, buffer, true);
        buffer[4] = shared[0];
        cp_async_wait_all();
        buffer[5] = shared[0];
      }"""
    buffer = buffer_of(run(body, "sm_80"))
    assert math.isnan(buffer[4])
    assert buffer[5] == 7


@pytest.mark.parametrize(("target", "expected"), [("gfx90a", 0), ("gfx942", 16)])
def test_only_gfx90a_flushes_subnormal_halves(target, expected):
    body = """
      const simulator::f16x4 tiny = simulator::f16x4{} + _Float16(0x1p-15f);
      const simulator::f16x4 large = simulator::f16x4{} + _Float16(0x1p15f);
      buffer[thread] =
          __builtin_amdgcn_mfma_f32_16x16x16f16(tiny, large, simulator::f32x4{}, 0, 0, 0)[0];"""
    assert buffer_of(run(body, target))[:128] == [expected] * 128


UNEQUAL_HALVES = """
  simulator::f16x16 a = {_Float16(thread)};
  buffer[thread] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, a, simulator::f32x8{})[0];"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("buffer[thread] = buffer[1024];", "byte 4096 of an allocation of 4000 bytes"),
        ("buffer[thread] = buffer[-1];", "byte -4 of an allocation of 4000 bytes"),
        ("buffer[1000] = 1;", "write just past an allocation of 4000 bytes"),
        ("shared[thread + 1] = 1;", "byte 512 of shared memory (block 0, thread 127)"),
        ("*(simulator::f32x4*)(buffer + thread) = simulator::f32x4{};", "misaligned"),
        ("if (thread < 64) __builtin_amdgcn_s_barrier();", "only part of a block"),
        ("if (thread % 2) __builtin_amdgcn_ds_bpermute(0, 0);", "only part of a wave"),
        (UNEQUAL_HALVES, "halves of a gfx11 wave"),
    ],
)
def test_a_faulty_kernel_fails_its_launch(body, message):
    assert message in run(body, "gfx1100").stderr


@pytest.mark.parametrize(
    ("shape", "message"),
    [({"threads": 512}, "launch bounds"), ({"shared_bytes": 65552}, "too much shared memory")],
)
def test_a_launch_past_a_limit_fails(shape, message):
    assert message in run("", **shape).stderr

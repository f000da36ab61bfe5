"""Runs in two containers at once, a `sender` and a `receiver`, and moves a buffer between them."""

import ctypes.util
import os
import socket
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import pytest
import torch

ROLE = os.environ["PINWHEEL_ROLE"]
IS_SENDER = ROLE == "sender"
SIZE, SECONDS = 1 << 20, 60
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
DATA = torch.randint(1, 256, (SIZE,), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="module")
def peer() -> Iterator[Connection]:
    """The other role, for what the two must know of each other before a transfer."""
    place = os.environ["PINWHEEL_ADDRESS_RECEIVER"], int(os.environ["PINWHEEL_PORT"])
    if IS_SENDER:
        line = connect(place)
    else:
        with socket.create_server(("", place[1])) as server:
            server.settimeout(SECONDS)
            line = server.accept()[0]
    line.setblocking(True)
    with Connection(line.detach()) as connection:
        yield connection


def connect(place: tuple[str, int]) -> socket.socket:
    deadline = time.monotonic() + SECONDS
    while True:
        try:
            return socket.create_connection(place, SECONDS)
        except ConnectionRefusedError:  # The receiver has not started yet.
            assert time.monotonic() < deadline
            time.sleep(0.1)


def swap(peer: Connection, ours: object):
    peer.send(ours)
    assert peer.poll(SECONDS), "the other role says nothing"
    return peer.recv()


def wait_until(has_happened) -> None:
    deadline = time.monotonic() + SECONDS
    while not has_happened():
        assert time.monotonic() < deadline, "the transfer does not end"


def test_nixl_moves_a_mebibyte_of_host_memory(peer: Connection) -> None:
    from nixl._api import nixl_agent, nixl_agent_config

    agent = nixl_agent(ROLE, nixl_agent_config(backends=["UCX"]))
    buffer = DATA.clone() if IS_SENDER else torch.zeros_like(DATA)
    agent.register_memory(buffer)
    ours = agent.get_xfer_descs(buffer)
    about, theirs = swap(peer, (agent.get_agent_metadata(), agent.get_serialized_descs(ours)))
    if IS_SENDER:
        other = agent.add_remote_agent(about)
        transfer = agent.initialize_xfer(
            "WRITE", ours, agent.deserialize_descs(theirs), other, b"!"
        )
        if agent.transfer(transfer) == "PROC":
            wait_until(lambda: agent.check_xfer_state(transfer) != "PROC")
    else:
        wait_until(lambda: agent.check_remote_xfer_done("sender", b"!"))
    assert swap(peer, torch.equal(buffer, DATA))
    assert torch.equal(buffer, DATA)


@pytest.mark.gpu
def test_mori_moves_a_mebibyte_between_gpus_over_rdma(peer: Connection) -> None:
    """As SGLang's connector moves a KV cache."""
    from mori import io

    assert os.environ["PINWHEEL_RDMA"] == "1", "a test host has no RDMA device"
    address = socket.gethostbyname(os.environ[f"PINWHEEL_ADDRESS_{ROLE.upper()}"])
    port = int(os.environ["PINWHEEL_PORT"]) + 1 + IS_SENDER
    engine = io.IOEngine(ROLE, io.IOEngineConfig(host=address, port=port))
    engine.create_backend(io.BackendType.RDMA)
    # By HIP itself, since this image's torch has no GPU.
    hip, buffer = ctypes.CDLL(ctypes.util.find_library("amdhip64")), ctypes.c_void_p()
    here = DATA.clone() if IS_SENDER else torch.zeros_like(DATA)
    at_host, size = ctypes.c_void_p(here.data_ptr()), ctypes.c_size_t(SIZE)
    assert hip.hipMalloc(ctypes.byref(buffer), size) == 0
    assert hip.hipMemcpy(buffer, at_host, size, HOST_TO_DEVICE) == 0
    ours = engine.register_memory(buffer.value, SIZE, 0, io.MemoryLocationType.GPU)
    about, theirs = swap(peer, (engine.get_engine_desc().pack(), ours.pack()))
    engine.register_remote_engine(io.EngineDesc.unpack(about))
    swap(peer, "registered")
    if IS_SENDER:
        remote, name = io.MemoryDesc.unpack(theirs), engine.allocate_transfer_uid()
        status = engine.write(ours, 0, remote, 0, SIZE, name)
        wait_until(lambda: status.Succeeded() or status.Failed())
        assert status.Succeeded(), status.Message()
    swap(peer, "written")
    assert hip.hipMemcpy(at_host, buffer, size, DEVICE_TO_HOST) == 0
    assert torch.equal(here, DATA)

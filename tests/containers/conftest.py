import os
import shutil
import subprocess
from pathlib import Path

import pytest
from private_network import PrivateNetwork

from regraft import RegraftError
from regraft.runners.docker import client

ROOT = Path(__file__).parents[2]
BASE = "regraft-test-base:1"


@pytest.fixture(scope="session")
def engine():
    try:
        return client()
    except RegraftError as error:
        pytest.skip(str(error).splitlines()[0])


@pytest.fixture(scope="session")
def base(engine):
    """REGRAFT_TEST_BASE, or else an image made with debootstrap."""
    base = os.environ.get("REGRAFT_TEST_BASE", BASE)
    if base == BASE and not engine.images.list(BASE):
        if os.getuid() or not shutil.which("debootstrap"):
            pytest.skip("making a base image needs root and debootstrap; or name one in REGRAFT_TEST_BASE")
        subprocess.run([ROOT / "tests/containers/base-image.sh", BASE], check=True)
    return base


def _built(target, base, tag):
    subprocess.run(
        ["make", "-C", ROOT, target, f"BASE={base}", f"IMAGE={tag}", "BUILD_FLAGS=--network host"], check=True
    )
    return tag


@pytest.fixture(scope="session")
def image(base):
    return _built("image-cpu", base, "regraft-test:cpu")


@pytest.fixture(scope="module")
def network(engine, image):
    with PrivateNetwork(engine, image) as private:
        yield private


@pytest.fixture(scope="session")
def serve_image(base):
    return _built("image-serve", base, "regraft-test:cpu") + "-serve"
